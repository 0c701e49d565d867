#ifndef TROUPE_TESTS_FUZZ_GRAPH_MUTATOR_H_
#define TROUPE_TESTS_FUZZ_GRAPH_MUTATOR_H_

#include "tests/fuzz/choices.h"
#include "tests/support/recorded_cases.pb.h"

namespace troupe {

// Makes one change to a graph and its steps. Most leave it well typed, so that
// it reaches the optimiser and the kernels. There must be a step.
void MutateCase(Choices& choices, pb::RecordedCases::Case& trial);

// Adds a node of any op, with inputs of the types that it needs, and has the
// last step run it.
void AddRandomOp(Choices& choices, pb::RecordedCases::Case& trial);

}  // namespace troupe

#endif  // TROUPE_TESTS_FUZZ_GRAPH_MUTATOR_H_
