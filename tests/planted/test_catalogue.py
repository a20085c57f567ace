"""No planted fault has lost its place, or its test. `make planted-faults` plants them."""

from cuda_double.double import KERNELS
from planted.catalogue import FAULTS, MODULES
from support.devices import ROOT


def test_no_two_faults_share_a_name():
    assert len(FAULTS) == sum(len(module.FAULTS) for module in MODULES)


def test_every_fault_can_be_planted():
    for name, fault in FAULTS.items():
        assert (ROOT / fault.file).read_text().count(fault.original) == 1, name


def test_every_catcher_exists():
    for name, fault in FAULTS.items():
        if fault.catcher not in KERNELS:
            file, test = fault.catcher.split("::")
            assert f"\ndef {test}(" in (ROOT / "tests" / file).read_text(), name
