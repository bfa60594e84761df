"""A backend that replaces the host backend, and adds an entry to the fingerprint and to `repro doctor`."""

from dataclasses import replace

from repro.backends import BackendEntry, register_backend
from repro.backends.base import BackendCapabilities, Diagnostic
from repro.backends.host import HostBackend
from repro.model.host import runs_on_host


class LabeledBackend(HostBackend):
    """The host backend with an additional fingerprint entry."""

    @classmethod
    def run_diagnostics(cls):
        return [Diagnostic("toy backend", True, "registered")]

    def prepare_environment(self):
        return replace(super().prepare_environment(), fingerprint_entries=(("backend", "toy"),))


register_backend(BackendEntry(LabeledBackend, runs_on_host, BackendCapabilities(runs_in_checkout=True)))
