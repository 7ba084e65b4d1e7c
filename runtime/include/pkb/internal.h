//===- internal.h - What only pkb's tools and package call ------*- C++ -*-===//
//
// They and the library ship together. Unlike runtime.h, this is not installed,
// and may change in any release.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_INTERNAL_H
#define PKB_RUNTIME_INTERNAL_H

#include "pkb/runtime.h"

// NOLINTBEGIN(readability-identifier-naming): these are C names.
extern "C" {

/// Puts each rank's `bytes` at `own` into `all`, in the order of the ranks, and
/// returns whether it could. It keeps its own deadline.
using pkb_internal_all_gather = bool (*)(const void *own, void *all,
                                         size_t bytes);

/// As pkb_group_create, for ranks whose hosts can already talk. NCCL is opened
/// only if it must carry the data, which saves seconds and much GPU memory.
/// Destroying such a group waits for no peer, so on peer memory it frees none.
PKB_API pkb_status *pkb_internal_group_create(pkb_internal_all_gather allGather,
                                              int32_t rank, int32_t worldSize,
                                              int32_t device,
                                              const pkb_group_options *options,
                                              pkb_group **group);

/// The GPU memory that the workspaces of `group` take on each rank.
PKB_API size_t pkb_internal_group_workspace_bytes(const pkb_group *group);

/// How many neighbouring ranks map each other's memory.
PKB_API int32_t pkb_internal_group_mapped_ranks(const pkb_group *group);

/// The artifact::Transport of the variant that was loaded.
PKB_API int32_t pkb_internal_program_transport(const pkb_program *program);

/// pkb_program_call with one parameter, because Python's ctypes takes as long
/// to convert the seven as the driver to launch a kernel. The words are the
/// program, the rank, the numbers of arguments and of results, the stream, the
/// arguments and the results.
PKB_API pkb_status *pkb_internal_program_call(void *const *words);

} // extern "C"
// NOLINTEND(readability-identifier-naming)

#endif // PKB_RUNTIME_INTERNAL_H
