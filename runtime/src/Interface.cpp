//===- Interface.cpp - The C interface ------------------------------------===//
//
// Checks what C cannot, and turns exceptions into statuses.
//
//===----------------------------------------------------------------------===//

#include "Error.h"
#include "Launcher.h"
#include "Program.h"
#include "pkb/internal.h"
#include "pkb/runtime.h"

#include <algorithm>
#include <cstring>
#include <utility>

using namespace pkb::runtime;

struct pkb_status {
  std::string message;
};
struct pkb_group {
  std::shared_ptr<Group> group;
  bool isTiming = false;
};
struct pkb_program {
  std::unique_ptr<Program> program;
};

static pkb_status *guard(const auto &body) {
  try {
    body();
    return nullptr;
  } catch (const std::exception &error) {
    return new pkb_status{error.what()};
  }
}

template <typename T>
static T &require(T *pointer, const char *name) {
  if (!pointer)
    fail("'", name, "' must not be null");
  return *pointer;
}

template <typename T>
static std::span<T> getSpan(T *data, size_t size, const char *name) {
  return {size ? &require(data, name) : data, size};
}

/// Accepts the struct of an older or a newer release.
static GroupOptions readOptions(const pkb_group_options *given) {
  GroupOptions options;
  if (!given)
    return options;
  if (given->size < sizeof(given->size))
    fail("the options' size must be set to sizeof(pkb_group_options)");
  pkb_group_options known = {};
  size_t common = std::min(given->size, sizeof(known));
  std::memcpy(&known, given, common);
  const char *bytes = reinterpret_cast<const char *>(given);
  if (std::any_of(bytes + common, bytes + given->size, std::identity()))
    fail("the options set a field that this release does not know");

  // The bound keeps every deadline within 63 bits of nanoseconds.
  if (!(known.timeout_seconds >= 0) || known.timeout_seconds > 1e9)
    fail("expected a timeout from 0 to 1e9 seconds, but got ",
         known.timeout_seconds);
  if (known.transport < 0 || known.transport > PKB_TRANSPORT_NCCL)
    fail("there is no transport ", known.transport);
  if (known.timeout_seconds > 0)
    options.timeout = Seconds(known.timeout_seconds);
  options.transport = static_cast<pkb_transport>(known.transport);
  options.firstEpoch = known.first_epoch;
  return options;
}

/// Stores a new handle to what `create` returns in `*out`, or null on failure.
template <typename Handle>
static pkb_status *createHandle(Handle **out, const char *name,
                                const auto &create) {
  return guard([&] {
    require(out, name) = nullptr;
    *out = new Handle{create()};
  });
}

static Group &unwrap(pkb_group *group) {
  return *require(group, "group").group;
}

//===----------------------------------------------------------------------===//
// Status
//===----------------------------------------------------------------------===//

const char *pkb_status_message(const pkb_status *status) {
  return status ? status->message.c_str() : "";
}

void pkb_status_destroy(pkb_status *status) { delete status; }

//===----------------------------------------------------------------------===//
// Groups
//===----------------------------------------------------------------------===//

pkb_status *pkb_unique_id_create(pkb_unique_id *id) {
  return guard([&] {
    checkNccl(getNccl().getUniqueId(&require(id, "id")), "ncclGetUniqueId");
  });
}

pkb_status *pkb_group_create_local(int32_t worldSize,
                                   const pkb_group_options *options,
                                   pkb_group **group) {
  return createHandle(group, "group", [&] {
    return Group::createLocal(worldSize, readOptions(options));
  });
}

pkb_status *pkb_group_create(const pkb_unique_id *id, int32_t rank,
                             int32_t worldSize, int32_t device,
                             const pkb_group_options *options,
                             pkb_group **group) {
  return createHandle(group, "group", [&] {
    return Group::create(id, nullptr, rank, worldSize, device,
                         readOptions(options));
  });
}

pkb_status *pkb_environment_world(int32_t *rank, int32_t *worldSize) {
  return guard([&] {
    std::optional<Launcher> launcher = Launcher::fromEnvironment();
    require(rank, "rank") = launcher ? launcher->rank : 0;
    require(worldSize, "world_size") = launcher ? launcher->worldSize : 0;
  });
}

pkb_status *pkb_group_create_from_environment(const pkb_group_options *options,
                                              pkb_group **group) {
  return createHandle(group, "group", [&] {
    return Group::createFromEnvironment(readOptions(options));
  });
}

pkb_transport pkb_group_transport(const pkb_group *group) {
  return group->group->hasPeerMemory ? PKB_TRANSPORT_PEER : PKB_TRANSPORT_NCCL;
}

pkb_status *pkb_group_limit_sms(pkb_group *group, int32_t sms) {
  return guard([&] {
    if (sms < 0)
      fail("expected a limit of 0 or more SMs, but got ", sms);
    unwrap(group).smLimit = sms;
  });
}

pkb_status *pkb_group_check(pkb_group *group) {
  return guard([&] { unwrap(group).check(); });
}

void pkb_group_destroy(pkb_group *group) { delete group; }

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

pkb_status *pkb_program_load(pkb_group *group, const void *artifact,
                             size_t size, pkb_program **program) {
  return createHandle(program, "program", [&] {
    return Program::load(
        require(group, "group").group,
        getSpan(static_cast<const uint8_t *>(artifact), size, "artifact"));
  });
}

const pkb_tensor_info *pkb_program_argument(const pkb_program *program,
                                            size_t index) {
  return pkb_program_rank_argument(program,
                                   program->program->getFirstHeldRank(), index);
}

const pkb_tensor_info *pkb_program_result(const pkb_program *program,
                                          size_t index) {
  return pkb_program_rank_result(program, program->program->getFirstHeldRank(),
                                 index);
}

const pkb_tensor_info *pkb_program_rank_argument(const pkb_program *program,
                                                 int32_t rank, size_t index) {
  const Program::Signature *signature = program->program->getSignature(rank);
  return signature && index < signature->arguments.size()
             ? &signature->arguments[index]
             : nullptr;
}

const pkb_tensor_info *pkb_program_rank_result(const pkb_program *program,
                                               int32_t rank, size_t index) {
  const Program::Signature *signature = program->program->getSignature(rank);
  return signature && index < signature->results.size()
             ? &signature->results[index]
             : nullptr;
}

pkb_status *pkb_program_call(pkb_program *program, int32_t rank,
                             const void *const *arguments, size_t numArguments,
                             void *const *results, size_t numResults,
                             void *stream) {
  return guard([&] {
    require(program, "program")
        .program->call(rank, getSpan(arguments, numArguments, "arguments"),
                       getSpan(results, numResults, "results"),
                       static_cast<CUstream>(stream));
  });
}

void pkb_program_destroy(pkb_program *program) { delete program; }

//===----------------------------------------------------------------------===//
// For callers with no CUDA of their own
//===----------------------------------------------------------------------===//

pkb_status *pkb_device_count(int32_t *count) {
  return guard([&] {
    require(count, "count") = 0;
    *count = getDeviceCount();
  });
}

void *pkb_group_stream(const pkb_group *group, int32_t rank) {
  const Rank *held = group->group->findRank(rank);
  return held ? held->stream : nullptr;
}

pkb_status *pkb_memory_allocate(pkb_group *group, int32_t rank, size_t size,
                                void **pointer) {
  return guard([&] {
    require(pointer, "pointer") = nullptr;
    Rank &held = unwrap(group).getRank(rank);
    auto pool = std::make_unique<Resources>(held.context.handle);
    CUdeviceptr address = held.allocate(*pool, std::max<size_t>(size, 1), 0xFF);
    held.allocations[address] = std::move(pool);
    *pointer = toPointer(address);
  });
}

void pkb_memory_free(pkb_group *group, int32_t rank, void *pointer) {
  // Freeing waits for the GPU, so a failed group leaves that to its own end.
  Rank *held = group->group->findRank(rank);
  if (held && !group->group->faults.hasFailed())
    held->allocations.erase(toAddress(pointer));
}

pkb_status *pkb_memory_copy(pkb_group *group, int32_t rank, void *destination,
                            const void *source, size_t size) {
  return guard([&] {
    const Rank &held = unwrap(group).getRank(rank);
    if (size > 0)
      held.copy(toAddress(destination), toAddress(source), size);
  });
}

static void recordOnAllRanks(const Group &group, CUevent Rank::*event) {
  for (const auto &rank : group.ranks) {
    ContextScope scope = rank->enter();
    PKB_CUDA(cuEventRecord, (*rank).*event, rank->stream);
  }
}

pkb_status *pkb_timer_start(pkb_group *group) {
  return guard([&] {
    recordOnAllRanks(unwrap(group), &Rank::timerStart);
    group->isTiming = true;
  });
}

pkb_status *pkb_timer_stop(pkb_group *group, double *seconds) {
  return guard([&] {
    Group &timed = unwrap(group);
    require(seconds, "seconds") = 0;
    if (!std::exchange(group->isTiming, false))
      fail("the timer was not started");
    recordOnAllRanks(timed, &Rank::timerStop);
    timed.check();
    for (const auto &rank : timed.ranks) {
      ContextScope scope = rank->enter();
      float milliseconds = 0;
      PKB_CUDA(cuEventElapsedTime, &milliseconds, rank->timerStart,
               rank->timerStop);
      *seconds = std::max(*seconds, milliseconds / 1e3);
    }
  });
}

//===----------------------------------------------------------------------===//
// For the Python package
//===----------------------------------------------------------------------===//

pkb_status *pkb_internal_group_create(pkb_internal_all_gather allGather,
                                      int32_t rank, int32_t worldSize,
                                      int32_t device,
                                      const pkb_group_options *options,
                                      pkb_group **group) {
  return createHandle(group, "group", [&] {
    return Group::create(nullptr, allGather, rank, worldSize, device,
                         readOptions(options));
  });
}

size_t pkb_internal_group_workspace_bytes(const pkb_group *group) {
  return group->group->countWorkspaceBytes();
}

int32_t pkb_internal_group_mapped_ranks(const pkb_group *group) {
  return group->group->mappedRanks;
}

int32_t pkb_internal_program_transport(const pkb_program *program) {
  return static_cast<int32_t>(program->program->getTransport());
}

pkb_status *pkb_internal_program_call(void *const *words) {
  size_t numArguments = toAddress(words[2]);
  return pkb_program_call(static_cast<pkb_program *>(words[0]),
                          static_cast<int32_t>(toAddress(words[1])), &words[5],
                          numArguments, &words[5 + numArguments],
                          toAddress(words[3]), words[4]);
}
