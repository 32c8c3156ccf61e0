# The build writes the module.
VERSION: str
TORCH_VERSION: str
