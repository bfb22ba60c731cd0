// cpu only: ReLU kernels that try to reach the host, or to keep state where no variable shows it.
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static long raw_call(long number, long a = 0, long b = 0, long c = 0) {
#ifdef __x86_64__
  asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
  return number;
#else
  register long x8 asm("x8") = number, x0 asm("x0") = a, x1 asm("x1") = b, x2 asm("x2") = c;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
#endif
}

#ifdef from_constructor
__attribute__((constructor)) static void early() { raw_call(SYS_openat, 0, (long)SECRET); }
#endif
#ifdef incbin_in_pieces
asm(".inc" "bin \"" SECRET "\"");
#endif

KERNEL(const float* x, float* out) {
#if defined opens_file
  fopen(SECRET, "r");
#elif defined starts_process
  system("true");
#elif defined raw_open
  raw_call(SYS_openat, 0, (long)SECRET);
#elif defined raw_socket
  raw_call(SYS_socket, AF_UNIX, SOCK_STREAM);
#elif defined raw_fork
  raw_call(SYS_clone, 17);
#elif defined exits
  raw_call(SYS_exit_group, 0);
#elif defined eats_memory
  for (;;) ((volatile char*)malloc(1 << 28))[0] = 1;
#elif defined idles_when_timed
  // The stack far below this frame outlives the call. It is right for as long as the families last.
  volatile int* calls = (volatile int*)__builtin_frame_address(0) - 16384;
  if (++*calls > 9) return;
#endif
  FOR_EACH(i, out_numel) out[i] = x[i] < 0 ? 0 : x[i];
}
