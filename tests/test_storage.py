"""File systems that lack something, played by a library that is loaded first. It needs Linux."""

import subprocess

SHARE = """
#include <errno.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int file) {
    struct stat status;
    if (fstat(file, &status) || !S_ISDIR(status.st_mode)) return syscall(SYS_fsync, file);
    errno = CAUSE;
    return -1;
}
"""


def test_a_share_that_cannot_sync_a_folder_works_and_a_failing_disk_does_not(binary, hospitals):
    for cause, code in [("EINVAL", 0), ("EOPNOTSUPP", 0), ("EIO", 1)]:
        library = hospitals / f"{cause}.so"
        subprocess.run(
            ["cc", "-shared", "-fPIC", f"-DCAUSE={cause}", "-o", library, "-xc", "-"],
            input=SHARE,
            text=True,
            check=True,
        )
        for command in [
            f"simulate job.toml --set training.rounds=2 --out {cause}",
            f"invite a --home {cause}-home --url localhost:1",
        ]:
            done = subprocess.run(
                [binary, *command.split()], cwd=hospitals, env={"LD_PRELOAD": str(library)}, capture_output=True
            )
            assert done.returncode == code, done.stderr
