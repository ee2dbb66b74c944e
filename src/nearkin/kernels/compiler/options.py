"""The target of this compiler process. Vector types depend on it, so it is set before they load."""

from nearkin.kernels.targets import list_host_targets

target = list_host_targets()[0]
