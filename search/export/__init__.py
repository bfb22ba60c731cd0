"""Ships an approved kernel as a package that needs only PyTorch."""

from search.export.files import File, kernel_file, package, package_name, report

__all__ = ["File", "kernel_file", "package", "package_name", "report"]
