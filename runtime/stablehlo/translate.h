// Turns a group of ops into a StableHLO module, for given shapes of its inputs.
// This is a pure function, which needs no device.
#ifndef TROUPE_RUNTIME_STABLEHLO_TRANSLATE_H_
#define TROUPE_RUNTIME_STABLEHLO_TRANSLATE_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device/kernel_registry.h"
#include "runtime/graph/graph.h"
#include "runtime/stablehlo/tensor_type.h"

namespace troupe::hlo {

using Functions = std::map<std::string, Graph>;

// The elements of a tensor up to this size may decide shapes.
inline constexpr int64_t kMostDecidingElements = 64;

// What is known of one input of a group when it is translated.
struct GroupInput {
  // Of the tensor, or of the variable that it is the handle of. It has no dtype
  // if that variable has no value.
  TensorType type;
  // For a variable's handle: the first input that names the same variable.
  std::optional<int> variable;
  // The elements, which a small tensor should give and a constant must.
  Tensor elements;
  bool is_constant = false;
};

// Where a tensor comes from in a run.
struct Source {
  enum class Kind : uint8_t {
    kConstant,
    kInput,
    kVariable,  // What the variable of an input holds before the run.
    kDraw,      // The key and the counter of a random stream: three uint64.
    kResult,
  };

  Kind kind = Kind::kConstant;
  int index = 0;
  Tensor constant;
};

// A module, and how to run it in its group's place.
struct Module {
  struct Update {
    int variable;  // The index of an input.
    Source value;
  };
  struct Draw {
    const Node* node;  // Whose stream it is.
    uint64_t blocks;
  };

  std::string text;  // Empty if nothing has to be computed.
  std::vector<Source> parameters;
  std::vector<int64_t> aliased;  // The parameters whose memory it may reuse.
  std::vector<TensorType> results;

  std::vector<Source> outputs;  // The group's.
  std::vector<Update> updates;
  std::vector<Draw> draws;
  // A result that is false if XLA's answer might not be TensorFlow's, as for an
  // index out of range. The updates then leave their variables as they were,
  // and the group must be run again on the host.
  std::optional<int> passed;
  // A result that says the same of each of the nodes that are `checked`.
  int verdicts = 0;
  std::vector<const Node*> checked;
};

// Why each of some nodes must run on the host, by name.
using Refusals = std::map<std::string, std::string>;

struct Translation {
  Module module;  // It holds only if there are no refusals.
  Refusals refusals;
  // It holds only while these inputs have the same elements.
  std::vector<int> deciding_inputs;
};

struct TranslateOptions {
  const Functions* functions = nullptr;     // The bodies of If, Case and While.
  const KernelRegistry* kernels = nullptr;  // They work out constants.
  std::string platform;                     // As PJRT names it.
  // If not, a node that needs the elements of an input is refused.
  bool may_specialize = true;
};

// `body` has an `_Arg` for each input and a `_Retval` for each output, and must
// outlive the translation. What is wrong with a node is a refusal, so that the
// host gives its error. Only a saved module, which no host runs, fails here.
absl::StatusOr<Translation> Translate(const Graph& body,
                                      const std::vector<GroupInput>& inputs,
                                      const TranslateOptions& options);

// Why no input lets the node be translated; empty if some may.
std::string WhyUntranslatable(const Node& node, const Functions& functions);

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_TRANSLATE_H_
