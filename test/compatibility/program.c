// Calls every function of the runtime as it was at format version 3.

#include <pkb/runtime.h>

#include <stdio.h>
#include <stdlib.h>

enum { kRanks = 2, kMostTensors = 32, kTensorBytes = 1 << 16 };

static void check(pkb_status *status) {
  if (!status)
    return;
  fprintf(stderr, "error: %s\n", pkb_status_message(status));
  exit(1);
}

static void refuse(pkb_status *status) {
  if (!status)
    exit(1);
  printf("refused: %s\n", pkb_status_message(status));
  pkb_status_destroy(status);
}

static pkb_program *load(pkb_group *group, const char *path) {
  static char bytes[1 << 20];
  FILE *file = fopen(path, "rb");
  if (!file)
    exit(1);
  size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  pkb_program *program = NULL;
  refuse(pkb_program_load(group, bytes, size / 2, &program));
  check(pkb_program_load(group, bytes, size, &program));
  return program;
}

/// All is zero but its first element.
static void *allocate(pkb_group *group, int32_t rank, float first) {
  static float host[kTensorBytes / sizeof(float)];
  void *pointer = NULL;
  host[0] = first;
  check(pkb_memory_allocate(group, rank, sizeof host, &pointer));
  check(pkb_memory_copy(group, rank, pointer, host, sizeof host));
  return pointer;
}

static void joinAlone(const pkb_group_options *options) {
  int32_t gpus = 0;
  int32_t rank = 0;
  int32_t ranks = 0;
  pkb_group *group = NULL;
  pkb_unique_id id;
  check(pkb_device_count(&gpus));
  check(pkb_environment_world(&rank, &ranks));
  refuse(pkb_group_create_from_environment(options, &group));
  // It fails on a host without NCCL, which a lone rank does not need.
  pkb_status_destroy(pkb_unique_id_create(&id));
  check(pkb_group_create(NULL, 0, 1, gpus - 1, options, &group));
  pkb_group_destroy(group);
}

int main(int argc, char **argv) {
  pkb_group_options options = {sizeof options, 30, PKB_TRANSPORT_AUTO, 0};
  joinAlone(&options);

  pkb_group *group = NULL;
  check(pkb_group_create_local(kRanks, &options, &group));
  check(pkb_group_limit_sms(group, 8));
  if (argc != 2 || pkb_group_transport(group) != PKB_TRANSPORT_PEER)
    return 1;
  pkb_program *program = load(group, argv[1]);
  const pkb_tensor_info *x = pkb_program_argument(program, 0);
  printf("%s of %s has %zu axes, the first of %d, and gives %s\n", x->name,
         x->dtype, x->num_dimensions, (int)x->shape[0],
         pkb_program_result(program, 0)->name);

  const void *arguments[kRanks][kMostTensors] = {{0}};
  void *results[kRanks][kMostTensors] = {{0}};
  size_t taken = 0;
  size_t given = 0;
  for (int32_t rank = 0; rank < kRanks; ++rank) {
    for (taken = 0; pkb_program_rank_argument(program, rank, taken); ++taken)
      arguments[rank][taken] =
          allocate(group, rank, taken == 0 ? (float)rank + 1 : 0);
    for (given = 0; pkb_program_rank_result(program, rank, given); ++given)
      results[rank][given] = allocate(group, rank, 0);
  }

  double seconds = 0;
  check(pkb_timer_start(group));
  for (int32_t rank = 0; rank < kRanks; ++rank)
    check(pkb_program_call(program, rank, arguments[rank], taken, results[rank],
                           given, pkb_group_stream(group, rank)));
  check(pkb_timer_stop(group, &seconds));
  check(pkb_group_check(group));

  for (int32_t rank = 0; rank < kRanks; ++rank) {
    float total = 0;
    check(pkb_memory_copy(group, rank, &total, results[rank][0], sizeof total));
    printf("rank %d has the total %.0f\n", rank, total);
    pkb_memory_free(group, rank, results[rank][0]);
  }
  pkb_program_destroy(program);
  pkb_group_destroy(group);
  return 0;
}
