// Runs the artifact of sum.mlir on a GPU, with both ranks in this process.

#include <pkb/runtime.h>

#include <stdio.h>
#include <stdlib.h>

enum { kRanks = 2, kLength = 1024 };

static void check(pkb_status *status) {
  if (!status)
    return;
  fprintf(stderr, "error: %s\n", pkb_status_message(status));
  pkb_status_destroy(status);
  exit(1);
}

static void *readFile(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  long end = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  void *bytes = end > 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc(end) : NULL;
  if (!bytes || fread(bytes, end, 1, file) != 1) {
    fprintf(stderr, "error: cannot read %s\n", path);
    exit(1);
  }
  fclose(file);
  *size = end;
  return bytes;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s sum.pkb\n", argv[0]);
    return 2;
  }
  size_t size = 0;
  void *artifact = readFile(argv[1], &size);
  pkb_group *group = NULL;
  pkb_program *program = NULL;
  check(pkb_group_create_local(kRanks, NULL, &group));
  check(pkb_program_load(group, artifact, size, &program));
  free(artifact);

  // Element i is i on rank 0, and i + 1 on rank 1.
  float host[kLength];
  void *x[kRanks];
  void *total[kRanks];
  for (int rank = 0; rank < kRanks; ++rank) {
    for (int i = 0; i < kLength; ++i)
      host[i] = (float)(i + rank);
    check(pkb_memory_allocate(group, rank, sizeof host, &x[rank]));
    check(pkb_memory_allocate(group, rank, sizeof host, &total[rank]));
    check(pkb_memory_copy(group, rank, x[rank], host, sizeof host));
  }

  // A call only enqueues. Its kernels wait for the other rank's, so both calls
  // come before any wait.
  for (int rank = 0; rank < kRanks; ++rank) {
    const void *arguments[] = {x[rank]};
    check(pkb_program_call(program, rank, arguments, 1, &total[rank], 1, NULL));
  }
  check(pkb_group_check(group));

  for (int rank = 0; rank < kRanks; ++rank) {
    check(pkb_memory_copy(group, rank, host, total[rank], sizeof host));
    printf("rank %d: %.0f %.0f %.0f ... %.0f\n", rank, host[0], host[1],
           host[2], host[kLength - 1]);
  }
  pkb_program_destroy(program);
  pkb_group_destroy(group);
  return 0;
}
