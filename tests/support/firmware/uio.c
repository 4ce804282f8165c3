/* Stands in for the kernel's UIO driver, by the linker's --wrap. The device is a plain file, whose
 * first page is the registers and whose second map is the memory. sysfs is a folder beside it.
 *
 * The test has the RTL behind that file. It hears of each fence and each use of the interrupt on
 * the socket $CORE, and brings the file and the RTL into step before it answers. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

FILE *__real_fopen(const char *path, const char *mode);
ssize_t __real_read(int file, void *to, size_t bytes);
ssize_t __real_write(int file, const void *from, size_t bytes);

static int ask(char what) {
  int core = atoi(getenv("CORE"));
  if (__real_write(core, &what, 1) != 1 || __real_read(core, &what, 1) != 1) abort();
  return what;
}

void test_fence(void) { ask('f'); }

FILE *__wrap_fopen(const char *path, const char *mode) {
  return __real_fopen(path + (strncmp(path, "/sys/", 5) == 0), mode);
}

ssize_t __wrap_write(int file, const void *from, size_t bytes) {
  (void)file;
  return bytes == 4 && *(const int *)from == 1 && ask('u') ? 4 : -1;
}

int __wrap_poll(struct pollfd *files, nfds_t count, int patience) {
  (void)files, (void)count, (void)patience;
  return ask('p');
}

ssize_t __wrap_read(int file, void *to, size_t bytes) {
  (void)file, (void)to;
  return bytes == 4 && ask('r') ? 4 : -1;
}
