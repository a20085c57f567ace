"""Faults in `distribute`, and in reading and writing a `ShardedMatrix`."""

from planted.fault import Fault

FAULTS = {
    # A tangent, or a user's function, is taken for jnp.linalg.solve.
    "function-is-known-by-its-name": Fault(
        "jaxmg/_programs/rules.py",
        "return any(own is given or str(own) == str(given) for own in namesakes)",
        "return True",
        "programs/test_replacements.py::test_a_function_is_not_known_by_its_name",
    ),
    # A method gives the result for its object's old attributes.
    "changed-object-reuses-a-trace": Fault(
        "jaxmg/_programs/distributor.py",
        "form = [] if may_change else self._form_for(signature)",
        "form = self._form_for(signature)",
        "programs/test_distribute.py::test_an_object_that_has_changed_is_traced_again",
    ),
    # The last device writes rows of padding.
    "padding-counts-as-a-block": Fault(
        "jaxmg/_launch/storage/pieces.py",
        "range(side)[part]",
        "range(side + 1)[part]",
        "launch/test_storage.py::test_each_entry_is_read_and_written_once_in_small_pieces",
    ),
}
