// Preloaded, it makes the kernel seem to have Landlock's ABI number ABI, and to refuse every scope.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <sys/syscall.h>

long syscall(long number, ...)
{
    static long (*real)(long, ...);
    long args[6];
    va_list list;

    va_start(list, number);
    for (int at = 0; at < 6; at++)
        args[at] = va_arg(list, long);
    va_end(list);
    if (number == SYS_landlock_create_ruleset && (int)args[2] == 1)
        return ABI;
    if (number == SYS_landlock_create_ruleset && args[1] >= 24 && ((long *)args[0])[2]) {
        errno = EINVAL;
        return -1;
    }
    if (!real)
        real = dlsym(RTLD_NEXT, "syscall");
    return real(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}
