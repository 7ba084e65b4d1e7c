//===- runtime.h - Loads and calls compiled programs --------------*- C -*-===//
//
// The C interface of libpkb_runtime. A *group* is this process's part of a
// world of ranks: one rank, or all of them. A *program* is an artifact loaded
// into a group.
//
// Every rank must load, call and destroy in the same order. Use a group and its
// programs from one thread at a time. Once a group has failed, every later
// load, call and check returns the same error at once.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_H
#define PKB_RUNTIME_H

// NOLINTBEGIN(readability-identifier-naming): these are C names.

#include <stddef.h>
#include <stdint.h>

#define PKB_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

//===----------------------------------------------------------------------===//
// Status
//===----------------------------------------------------------------------===//

/// NULL is success. Anything else is an error, which the caller destroys.
typedef struct pkb_status pkb_status;

/// One line that names the cause. It lives as long as `status`.
PKB_API const char *pkb_status_message(const pkb_status *status);

/// Accepts NULL, as do the other functions that destroy.
PKB_API void pkb_status_destroy(pkb_status *status);

//===----------------------------------------------------------------------===//
// Groups
//===----------------------------------------------------------------------===//

typedef struct pkb_group pkb_group;

typedef enum pkb_transport {
  /// Peer memory if all ranks can map each other's, and otherwise NCCL, beside
  /// which a program may use peer memory inside each host.
  PKB_TRANSPORT_AUTO = 0,
  PKB_TRANSPORT_PEER = 1,
  PKB_TRANSPORT_NCCL = 2,
} pkb_transport;

/// Zero in a field asks for its default, and a NULL pointer for all defaults.
typedef struct pkb_group_options {
  /// sizeof(pkb_group_options), so that later releases can add fields.
  size_t size;
  /// The deadline of each wait on a peer, set-up included. The default is 60.
  double timeout_seconds;
  /// A pkb_transport.
  int32_t transport;
  /// Where the epochs of programs start. For tests of their wrapping.
  uint32_t first_epoch;
} pkb_group_options;

/// Names a world while it is set up. One rank makes it and hands it to the
/// others by any means. It serves for one group.
typedef struct pkb_unique_id {
  char bytes[128];
} pkb_unique_id;

PKB_API pkb_status *pkb_unique_id_create(pkb_unique_id *id);

/// Holds all ranks in this process, on peer memory. With fewer GPUs than ranks,
/// each rank gets an equal share of one GPU's SMs. Needs no NCCL.
PKB_API pkb_status *pkb_group_create_local(int32_t world_size,
                                           const pkb_group_options *options,
                                           pkb_group **group);

/// Holds one rank, in the primary context of the GPU numbered `device`, and
/// waits for the others. A world of one rank needs neither `id` nor NCCL.
PKB_API pkb_status *pkb_group_create(const pkb_unique_id *id, int32_t rank,
                                     int32_t world_size, int32_t device,
                                     const pkb_group_options *options,
                                     pkb_group **group);

/// Reads the rank and world size that torchrun or mpirun gave this process.
/// Without a launcher, `*world_size` is 0. Needs no driver.
PKB_API pkb_status *pkb_environment_world(int32_t *rank, int32_t *world_size);

/// As pkb_group_create, for a process started by torchrun or mpirun.
PKB_API pkb_status *
pkb_group_create_from_environment(const pkb_group_options *options,
                                  pkb_group **group);

/// The transport that the ranks agreed on: never PKB_TRANSPORT_AUTO.
PKB_API pkb_transport pkb_group_transport(const pkb_group *group);

/// Lets the kernels of later calls use at most `sms` SMs on each rank, or all
/// that the rank has if it is 0. Results do not change. A captured call keeps
/// the limit that it was captured with.
PKB_API pkb_status *pkb_group_limit_sms(pkb_group *group, int32_t sms);

/// Waits for the work enqueued so far on the group's GPUs, replays of CUDA
/// graphs included, and reports whether a call has failed.
PKB_API pkb_status *pkb_group_check(pkb_group *group);

/// The group ends once its programs are destroyed too. It then waits for the
/// other ranks to do the same, up to the deadline, unless it has failed.
PKB_API void pkb_group_destroy(pkb_group *group);

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

typedef struct pkb_program pkb_program;

/// An argument or a result on one rank: dense, in row-major order.
typedef struct pkb_tensor_info {
  const char *name;
  /// "f64", "f32", "bf16", "f16", "f8E4M3FN", "f8E5M2", "f8E8M0FNU", "i64",
  /// "i32", "i16", "i8", or "i1", which takes a byte that is 0 or 1.
  const char *dtype;
  const int64_t *shape;
  size_t num_dimensions;
} pkb_tensor_info;

/// Loads the contents of a .pkb file for all ranks that `group` holds, and
/// waits for the other ranks to load the same. `artifact` is not kept.
PKB_API pkb_status *pkb_program_load(pkb_group *group, const void *artifact,
                                     size_t size, pkb_program **program);

/// These describe a tensor of the first rank that the group holds, for as long
/// as `program` lives. They return NULL for an index past the last.
PKB_API const pkb_tensor_info *pkb_program_argument(const pkb_program *program,
                                                    size_t index);
PKB_API const pkb_tensor_info *pkb_program_result(const pkb_program *program,
                                                  size_t index);

/// The same for any rank of the world: ranks that run different functions have
/// different tensors.
PKB_API const pkb_tensor_info *
pkb_program_rank_argument(const pkb_program *program, int32_t rank,
                          size_t index);
PKB_API const pkb_tensor_info *
pkb_program_rank_result(const pkb_program *program, int32_t rank, size_t index);

/// Enqueues one call for `rank`, which the group must hold. It does not wait
/// for the GPU, and can be captured in a CUDA graph. A failure on the GPU, such
/// as an index out of range, is reported by a later call or by pkb_group_check.
///
/// Arguments and results are device pointers to that rank's tensors, aligned to
/// their elements. One that is not aligned to 16 bytes costs a copy; otherwise
/// the call allocates nothing.
///
/// `stream` is a CUstream. In a local group it must be the rank's own, or NULL
/// for the same; make each call for all ranks before the next call or any wait.
PKB_API pkb_status *pkb_program_call(pkb_program *program, int32_t rank,
                                     const void *const *arguments,
                                     size_t num_arguments, void *const *results,
                                     size_t num_results, void *stream);

/// Waits for the calls so far. Destroy CUDA graphs that hold a call first.
PKB_API void pkb_program_destroy(pkb_program *program);

//===----------------------------------------------------------------------===//
// For callers with no CUDA of their own
//===----------------------------------------------------------------------===//

/// Fails, saying why, unless there is a driver and at least one GPU.
PKB_API pkb_status *pkb_device_count(int32_t *count);

/// The rank's own CUstream, or NULL if the group does not hold `rank`.
PKB_API void *pkb_group_stream(const pkb_group *group, int32_t rank);

/// Allocates on the rank's GPU, and fills with 0xFF bytes, which read as NaN.
/// What is not freed earlier is freed with the group.
PKB_API pkb_status *pkb_memory_allocate(pkb_group *group, int32_t rank,
                                        size_t size, void **pointer);
PKB_API void pkb_memory_free(pkb_group *group, int32_t rank, void *pointer);

/// Copies between the host and the rank's GPU, in either direction, after the
/// work on the rank's own stream, and waits for the copy.
PKB_API pkb_status *pkb_memory_copy(pkb_group *group, int32_t rank,
                                    void *destination, const void *source,
                                    size_t size);

/// Times what is enqueued on the ranks' own streams between the two calls.
/// Stopping waits as pkb_group_check does, and gives the slowest held rank.
PKB_API pkb_status *pkb_timer_start(pkb_group *group);
PKB_API pkb_status *pkb_timer_stop(pkb_group *group, double *seconds);

#ifdef __cplusplus
} // extern "C"
#endif

// NOLINTEND(readability-identifier-naming)

#endif // PKB_RUNTIME_H
