// Preloaded. While the file FULL_FLAG exists, no file under FULL_FOLDER can grow, as on a full disk.
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

static bool has_no_room(int fd, off64_t end) {
    const char* folder = getenv("FULL_FOLDER");
    char link[64], path[4096] = {};
    struct stat64 file;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (access(getenv("FULL_FLAG"), F_OK) || readlink(link, path, sizeof path - 1) < 0) return false;
    if (strncmp(path, folder, strlen(folder)) || fstat64(fd, &file) || end <= file.st_size) return false;
    errno = ENOSPC;
    return true;
}

template <class Function> static Function* real(Function*, const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

extern "C" ssize_t pwrite64(int fd, const void* data, size_t size, off64_t at) {
    return has_no_room(fd, at + size) ? -1 : real(pwrite64, "pwrite64")(fd, data, size, at);
}

extern "C" ssize_t write(int fd, const void* data, size_t size) {
    return has_no_room(fd, lseek64(fd, 0, SEEK_CUR) + size) ? -1 : real(write, "write")(fd, data, size);
}
