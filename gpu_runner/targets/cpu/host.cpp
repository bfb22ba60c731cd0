// Loads one cpu kernel and calls it whenever it is woken.
//
//   host LIBRARY THREADS CONFINE SIGNATURE_FD WORKSPACE_FD PLAN_FD
//
// It stops itself with SIGSTOP after each call, and its parent times from SIGCONT to that stop. No thread runs
// while it is stopped, so a kernel cannot start early, finish late or touch the clock.
//
// The plan has one step a line. A buffer is an arena (0 or 1) and an offset:
//   zero BYTES ARENA OFFSET
//   call NAME COUNT ARENA OFFSET ...
#include <dlfcn.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <omp.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#if defined(__x86_64__)
constexpr unsigned ARCH = AUDIT_ARCH_X86_64;
#elif defined(__aarch64__)
constexpr unsigned ARCH = AUDIT_ARCH_AARCH64;
#else
#error "the cpu target supports x86-64 and AArch64"
#endif

constexpr int SETUP_FAILED = 97;
constexpr size_t FEW_ARGUMENTS = 16, MAX_ARGUMENTS = 1024;
constexpr size_t FENCE_BYTES = 64 << 20;  // sandbox.py allows for them

struct Step {
  std::string name;  // empty: clear `bytes` at args[0]
  size_t bytes = 0;
  std::vector<void*> args;
  void* function = nullptr;
};

[[noreturn]] static void fail(const char* what) {
  fprintf(stderr, "%s: %s\n", what, strerror(errno));
  _exit(SETUP_FAILED);
}

static char* map_arena(int fd) {
  struct stat info;
  if (fstat(fd, &info)) fail("fstat");
  // A write that jumps the guard zones must crash, not land unseen in a neighbouring mapping.
  void* fenced = mmap(nullptr, info.st_size + 2 * FENCE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (fenced == MAP_FAILED) fail("mmap");
  void* memory = mmap(static_cast<char*>(fenced) + FENCE_BYTES, info.st_size, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_POPULATE | MAP_FIXED, fd, 0);
  if (memory == MAP_FAILED) fail("mmap");
  close(fd);
  return static_cast<char*>(memory);
}

static std::vector<Step> read_plan(int fd, char* const arenas[2]) {
  FILE* file = fdopen(fd, "r");
  std::vector<Step> steps;
  for (char word[256]; fscanf(file, "%255s", word) == 1;) {
    Step step;
    size_t count = 1, arena, offset;
    if (!strcmp(word, "zero")) {
      if (fscanf(file, "%zu", &step.bytes) != 1) fail("plan");
    } else {
      if (fscanf(file, "%255s %zu", word, &count) != 2) fail("plan");
      step.name = word;
    }
    while (count-- && fscanf(file, "%zu %zu", &arena, &offset) == 2) step.args.push_back(arenas[arena] + offset);
    step.args.resize(step.args.size() <= FEW_ARGUMENTS ? FEW_ARGUMENTS : MAX_ARGUMENTS);
    steps.push_back(step);
  }
  fclose(file);
  return steps;
}

// Leaves the calls that computing on threads needs. Any other kills the process with SIGSYS.
// While `loading`, the dynamic loader may also open files; Landlock has already hidden all but the libraries.
static void filter_system_calls(bool loading) {
  std::vector<sock_filter> code;
  auto load = [&](unsigned offset) { code.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)); };
  auto answer = [&](unsigned action) { code.push_back(BPF_STMT(BPF_RET | BPF_K, action)); };
  auto unless_skip = [&](unsigned short test, unsigned value, unsigned char skip) {
    code.push_back(BPF_JUMP(static_cast<unsigned short>(BPF_JMP | test | BPF_K), value, 0, skip));
  };
  auto always = [&](unsigned call, unsigned action) {
    unless_skip(BPF_JEQ, call, 1);
    answer(action);
  };
  auto if_first_argument = [&](unsigned call, unsigned short test, unsigned value) {
    unless_skip(BPF_JEQ, call, 4);
    load(offsetof(seccomp_data, args));
    unless_skip(test, value, 1);
    answer(SECCOMP_RET_ALLOW);
    answer(SECCOMP_RET_KILL_PROCESS);
  };
  load(offsetof(seccomp_data, arch));
  code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCH, 1, 0));
  answer(SECCOMP_RET_KILL_PROCESS);
  load(offsetof(seccomp_data, nr));
  for (unsigned call : {SYS_futex, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_brk,
                        SYS_sched_yield, SYS_sched_getaffinity, SYS_rt_sigprocmask, SYS_rt_sigaction,
                        SYS_rt_sigreturn, SYS_restart_syscall, SYS_set_robust_list, SYS_rseq, SYS_getpid,
                        SYS_gettid, SYS_getrandom, SYS_clock_gettime, SYS_exit, SYS_exit_group})
    always(call, SECCOMP_RET_ALLOW);
  if (loading)
    for (unsigned call : {SYS_openat, SYS_read, SYS_pread64, SYS_fstat, SYS_newfstatat, SYS_close, SYS_seccomp})
      always(call, SECCOMP_RET_ALLOW);
  always(SYS_clone3, SECCOMP_RET_ERRNO | ENOSYS);  // its flags cannot be filtered; the C library then uses clone
  if_first_argument(SYS_clone, BPF_JSET, CLONE_THREAD);
  if_first_argument(SYS_write, BPF_JEQ, STDERR_FILENO);
  if_first_argument(SYS_writev, BPF_JEQ, STDERR_FILENO);
  if_first_argument(SYS_tgkill, BPF_JEQ, getpid());
  answer(SECCOMP_RET_KILL_PROCESS);
  sock_fprog program = {static_cast<unsigned short>(code.size()), code.data()};
  if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program)) fail("seccomp");
}

// The caller clears the stack in both ABIs, so a function may be passed more pointers than it takes.
template <size_t> using Pointer = void*;
template <size_t... I> static void call(const Step& step, std::index_sequence<I...>) {
  reinterpret_cast<void (*)(Pointer<I>...)>(step.function)(step.args[I]...);
}

int main(int, char** argv) {
  char* const arenas[2] = {map_arena(atoi(argv[4])), map_arena(atoi(argv[5]))};
  std::vector<Step> steps = read_plan(atoi(argv[6]), arenas);
  const bool confine = atoi(argv[3]);
  omp_set_num_threads(atoi(argv[2]));
  mallopt(M_ARENA_MAX, 1);  // or malloc would open a file to count the processors

  if (confine) {
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) fail("prctl");
    filter_system_calls(true);
  }
  void* library = dlopen(argv[1], RTLD_NOW);
  if (!library) fail(dlerror());
  if (confine) filter_system_calls(false);
  for (Step& step : steps)
    if (!step.name.empty() && !(step.function = dlsym(library, step.name.c_str()))) fail(dlerror());

  for (;;) {
    raise(SIGSTOP);
    for (const Step& step : steps) {
      if (!step.function) memset(step.args[0], 0, step.bytes);
      else if (step.args.size() == FEW_ARGUMENTS) call(step, std::make_index_sequence<FEW_ARGUMENTS>());
      else call(step, std::make_index_sequence<MAX_ARGUMENTS>());
    }
  }
}
