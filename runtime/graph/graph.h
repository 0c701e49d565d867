#ifndef TROUPE_RUNTIME_GRAPH_GRAPH_H_
#define TROUPE_RUNTIME_GRAPH_GRAPH_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/graph/function_library.h"
#include "runtime/graph/ops/op_registry.h"

namespace troupe {

struct Node;

// One of a node's results.
struct Output {
  bool operator==(const Output&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, const Output& output) {
    return H::combine(std::move(state), output.node, output.index);
  }

  PortType type() const;
  std::string name() const;  // "node:0".

  Node* node = nullptr;
  int index = 0;
};

// Passes edit a node's edges and device directly. The rest changes only through
// its graph.
struct Node {
  // "node 'name' (Op)", for errors.
  std::string Describe() const;

  const OpTraits& traits() const {
    return schema != nullptr ? schema->traits : kNoTraits;
  }

  // Whether its one output is its one input.
  bool IsIdentity() const { return traits().forwards && inputs.size() == 1; }

  // The first of the inputs that its schema calls `argument`.
  std::optional<int> InputNamed(absl::string_view argument) const;

  // Does nothing if the edge is already there.
  void AddControlInput(Node* source);

  int id = 0;  // Its place in the graph's nodes().
  std::string name;
  std::string op;
  NodeRole role = NodeRole::kOrdinary;  // As in its traits.
  const OpSchema* schema = nullptr;     // Null if the op is unknown.
  Attributes attrs;
  std::vector<PortType> input_types;
  std::vector<PortType> output_types;  // An unknown op has those that are used.

  std::vector<Output> inputs;
  std::vector<Node*> control_inputs;
  std::string device;  // As requested; after placement, a device's full name.
};

inline PortType Output::type() const { return node->output_types[index]; }

struct NodeSpec {
  std::string name;
  std::string op;
  std::vector<Output> inputs;
  Attributes attrs;
  std::string device;
  std::vector<Node*> control_inputs;
};

// Nodes, which keep their addresses, and the functions that they call. Names
// are unique, ids have no gaps, and a node of a known op has all its
// attributes. Any number of threads may read a graph while none changes it.
class Graph {
 public:
  // `ops` must outlive the graph.
  explicit Graph(const OpRegistry& ops = BuiltinOps(),
                 const FunctionLibrary& functions = {})
      : ops_(&ops), functions_(functions) {}
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  // A copy with the same ids. Attributes and functions are shared.
  Graph Clone() const;
  // The same, of the nodes that `keep` marks by id, which must include their
  // inputs.
  Graph Clone(const std::vector<bool>& keep) const;

  // Adds a node, working out type and count attributes from its inputs,
  // restoring defaults, and checking all against its schema.
  absl::StatusOr<Node*> AddNode(NodeSpec spec);

  // Adds a node whose inputs come later, as a loop needs. Set them, then call
  // CheckInputs. The op may be unknown.
  absl::StatusOr<Node*> AddUnconnectedNode(NodeSpec spec);

  // Removes the nodes that `keep` does not mark, which no kept node may use,
  // and numbers the rest afresh.
  void Retain(const std::vector<bool>& keep);

  // Gives `node` another op, attributes and inputs, under the same name and
  // with the same consumers. Its control inputs and device stay.
  absl::Status Replace(Node* node, std::string op, std::vector<Output> inputs,
                       Attributes attrs = {});

  Node* Find(absl::string_view name) const;

  // `base`, with a number after it if a node has that name.
  std::string UniqueName(absl::string_view base);

  int size() const { return static_cast<int>(nodes_.size()); }
  Node* node(int id) const { return nodes_[id].get(); }
  const std::vector<std::unique_ptr<Node>>& nodes() const { return nodes_; }
  const OpRegistry& ops() const { return *ops_; }
  const FunctionLibrary& functions() const { return functions_; }
  FunctionLibrary& functions() { return functions_; }

 private:
  const OpSchema* FindSchema(const std::string& op) const;
  absl::Status Bind(Node& node) const;
  Node* Insert(std::unique_ptr<Node> node);

  const OpRegistry* ops_;
  FunctionLibrary functions_;
  std::vector<std::unique_ptr<Node>> nodes_;
  absl::flat_hash_map<absl::string_view, Node*> by_name_;
  int64_t last_suffix_ = 0;
};

// Output `index` of `node`, or INVALID_ARGUMENT if it has none such.
absl::StatusOr<Output> OutputOf(Node* node, int index);

// Checks the number and types of a node's inputs against its schema.
absl::Status CheckInputs(const Node& node);

// Sets the type and count attributes of `schema` that are unset and that inputs
// of these types decide.
void InferAttributes(const OpSchema& schema,
                     const std::vector<DType>& input_types, Attributes& attrs);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRAPH_H_
