from support.fuzzing import FUZZ_SCALE
from support.manifest_mutations import run_mutation


def test_a_mutated_kernel_plans_or_raises_a_kernel_error():
    planned = [run_mutation(number) for number in range(1000 * FUZZ_SCALE)]
    assert planned.count(0) > 200, "too few mutations break anything"
    assert planned.count(3) > 30, "too few mutations get as far as a plan"
