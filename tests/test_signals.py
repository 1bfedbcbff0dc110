import signal
from contextlib import suppress

import pytest

from reangle.datamodules.poser import PoserDataModule
from reangle.errors import TrainingInterruptedError
from reangle.experiments.generation import generate
from reangle.signals import STOP_SIGNALS


@pytest.mark.parametrize("signal_number", STOP_SIGNALS)
def test_stop_signal_ends_generate_from_code_that_skips_errors(
    signal_number, tmp_path, monkeypatch
):
    def scan_files(_data):
        with suppress(Exception):
            signal.raise_signal(signal_number)

    monkeypatch.setattr(PoserDataModule, "build_caches", scan_files)
    previous_handler = signal.getsignal(signal_number)
    with pytest.raises(TrainingInterruptedError, match=f"signal {signal_number.value};"):
        generate("views", tmp_path, ["scale=smoke"])
    assert signal.getsignal(signal_number) == previous_handler
