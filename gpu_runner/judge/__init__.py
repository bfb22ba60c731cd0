"""The rules by which operators are admitted and kernels judged. Runs only in the fork server's children."""
