"""Every known defect of OpenVINO, by name, with a few sound modules as controls."""

from examples.defects import arange, combinations, elementwise, other

CASES = combinations.CASES | arange.CASES | elementwise.CASES | other.CASES
