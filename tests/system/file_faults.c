// Preloaded into a process, this gives it the file system that the variable
// FILE_FAULT names:
//
//   "kill N"     it is killed before its Nth change of a name
//   "no locks"   flock fails
//   "no lists"   no folder can be opened for listing
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static const char* Fault(void) {
  const char* fault = getenv("FILE_FAULT");
  return fault != NULL ? fault : "";
}

static void CountChange(void) {
  static atomic_int changes;
  int at = 0;
  if (sscanf(Fault(), "kill %d", &at) == 1 && ++changes == at) raise(SIGKILL);
}

int rename(const char* from, const char* to) {
  CountChange();
  return REAL(rename)(from, to);
}

int remove(const char* path) {
  if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0) CountChange();
  return REAL(remove)(path);
}

int flock(int file, int operation) {
  if (strcmp(Fault(), "no locks") != 0) return REAL(flock)(file, operation);
  errno = ENOLCK;
  return -1;
}

DIR* opendir(const char* path) {
  if (strcmp(Fault(), "no lists") != 0) return REAL(opendir)(path);
  errno = EIO;
  return NULL;
}
