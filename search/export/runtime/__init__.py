"""The code of every exported package, copied into it as it stands, with public.py as its `__init__`.

It may import only the standard library, torch and itself. `manifest`, `cpu` and `cuda` are free of torch.
"""
