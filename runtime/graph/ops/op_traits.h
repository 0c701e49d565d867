// What a pass may know of an op beyond its signature. Each trait is declared
// once, after the op's signature in op_table.txt, and op_traits.cc has the
// words for them, in the order of each enum's values. An op that declares
// nothing is treated with the most caution: it may change any handle that it is
// given, and no pass looks inside it.
#ifndef TROUPE_RUNTIME_GRAPH_OPS_OP_TRAITS_H_
#define TROUPE_RUNTIME_GRAPH_OPS_OP_TRAITS_H_

#include <cstdint>

#include "absl/strings/string_view.h"

namespace troupe {

// What the executor does with a node that has no kernel. The reference forms of
// the control-flow ops have the same roles as the plain ones.
enum class NodeRole : uint8_t {
  kOrdinary,
  kConst,
  kArg,
  kRetval,
  kSend,
  kRecv,
  kSwitch,
  kMerge,
  kEnter,
  kExit,
  kNextIteration,
  kControlTrigger,
};

// The function that an op applies to elements, or reduces them by. It is kOther
// if no pass has a use for its name.
enum class Arithmetic : uint8_t {
  kNone,
  kOther,
  kAdd,
  kSubtract,
  kMultiply,
  kFloorDivide,
  kMaximum,
  kMinimum,
  kAnd,
  kOr,
  kMean,
  kCast,
  kRsqrt,
  kSigmoid,
};

enum class OpCost : uint8_t {
  kNone,     // Less than moving its first input would be.
  kLinear,   // In proportion to its inputs and outputs, for all that is known.
  kProduct,  // That of a matrix product, a convolution or a gradient of one.
};

// How an op runs the functions that its attributes name.
enum class Calls : uint8_t { kNothing, kFunction, kIf, kCase, kWhile };

// The named state that an op's output is the handle of.
enum class Holds : uint8_t { kNothing, kVariable, kTable, kMutableTable };

// What an op gives of the state that its first input is the handle of. Such an
// op leaves the state's value as it is.
enum class Reads : uint8_t {
  kNothing,
  kValue,  // All of a variable, as its one output.
  kPart,   // Some of it, or a fact about it.
};

// What an op's other inputs become in the state that its first is the handle
// of.
enum class Writes : uint8_t {
  kNothing,
  kValue,     // A variable's new elements, or factors or bounds of them.
  kSum,       // Terms that are added to a variable or taken from it.
  kGradient,  // An optimizer's step.
  kEntries,   // A table's.
};

// What an op does with the files that its inputs name.
enum class Files : uint8_t { kNone, kRead, kWrite };

// An op's part in saving and restoring state.
enum class Saver : uint8_t {
  kNone,
  kSave,     // Writes tensors to a checkpoint.
  kRestore,  // Reads them from one.
  kExport,   // Gives all the keys and values of a table.
  kReplace,  // Makes its other inputs all that a variable or a table holds.
};

// A member's part in one of TensorFlow's collectives. Those of a broadcast come
// last.
enum class Collective : uint8_t { kNone, kReduce, kGather, kSend, kReceive };

// The passes that make plans for training take some nodes as instructions, and
// rewrite them.
enum class Directive : uint8_t {
  kNone,
  kSupply,         // Put one tensor in the place of another.
  kCountSteps,     // Run the plan once for each step in a range.
  kReadBatch,      // Give each replica its rows of a job's batch.
  kShare,          // Tell each replica which rows are its own.
  kTakeRows,       // Cut those rows from a whole tensor.
  kAllReduce,      // Combine the replicas' terms.
  kAllGather,      // Join the replicas' rows.
  kReduceScatter,  // Give each replica its rows of the sum of their terms.
};

struct OpTraits {
  // Takes in one word of the notation, such as "random" or "reduces=add". False
  // if there is no such word.
  bool Declare(absl::string_view word);

  bool is_elementwise() const { return elementwise != Arithmetic::kNone; }

  NodeRole role = NodeRole::kOrdinary;
  // It broadcasts its inputs, and computes each element of its one output from
  // theirs at that place.
  Arithmetic elementwise = Arithmetic::kNone;
  // It reduces input 0 along the axes that input 1 lists.
  Arithmetic reduces = Arithmetic::kNone;
  OpCost cost = OpCost::kLinear;
  Calls calls = Calls::kNothing;
  Holds holds = Holds::kNothing;
  Reads reads = Reads::kNothing;
  Writes writes = Writes::kNothing;
  Files files = Files::kNone;
  Saver saver = Saver::kNone;
  Collective collective = Collective::kNone;
  Directive directs = Directive::kNone;

  // The fused products can apply it to their results, under the op's name.
  bool activation = false;
  // Output 0 has no element twice.
  bool deduplicates = false;
  // Each output is the input at the same place.
  bool forwards = false;
  // It gives a value that never changes, and that only workers have.
  bool large_constant = false;
  // Its output decides whether its loop goes on.
  bool loop_condition = false;
  // It stands for a feed of the shape in its attribute `shape`. Without an
  // input to fall back on, it must be fed.
  bool placeholder = false;
  // It only moves, adds and multiplies its inputs' elements and sizes.
  bool polynomial = false;
  // It draws from a stream that the attributes `seed` and `seed2` start, if it
  // is stateful, and otherwise from its input `seed` or `key`.
  bool random = false;
  // Its output has the elements of input 0, in their order.
  bool reshapes = false;
  // It runs a StableHLO module, and takes tensors wherever they live.
  bool runs_module = false;
  // Its outputs depend on its inputs' shapes alone.
  bool shape_only = false;
  // It forwards values, but gradients do not pass back through it.
  bool stops_gradient = false;
  // It is stateful, but changes nothing that outlasts its run.
  bool transient = false;
};

// Those of an op that is unknown.
inline constexpr OpTraits kNoTraits;

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_OPS_OP_TRAITS_H_
