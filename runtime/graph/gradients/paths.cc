#include "runtime/graph/gradients/paths.h"

#include <utility>

#include "runtime/graph/codec/custom_gradient.h"
#include "runtime/graph/gradients/rules.h"

namespace troupe {
namespace {

// The type of an unknown op's output counts too, so that the op is refused.
bool CarriesGradient(Output tensor, bool through_integers) {
  const DType dtype = tensor.type().dtype;
  return dtype != DType::kBool && dtype != DType::kString &&
         (through_integers || !IsInteger(dtype));
}

// A custom gradient may lead from any output to any input.
bool PairsPorts(const Node& node) {
  return node.traits().forwards &&
         node.attrs.Find(kCustomGradientAttr) == nullptr;
}

// Whether that output of the node may depend on that input.
bool Connects(const Node& node, size_t input, int output) {
  return !PairsPorts(node) || std::cmp_equal(input, output);
}

}  // namespace

GradientPaths::GradientPaths(const Graph& graph, const Supersessions& copies,
                             absl::Span<const Output> ys,
                             absl::Span<const Output> xs,
                             bool through_integers) {
  bool has_cycles = false;
  std::vector<bool> seen(graph.size());
  std::vector<Output> stack;  // Each with the index of its next input.
  const auto visit = [&](Output tensor) {
    Node* node = copies.Latest(tensor, &links).node;
    if (seen[node->id]) return;
    seen[node->id] = true;
    has_cycles |= node->role == NodeRole::kNextIteration;
    stack.push_back({node, 0});
  };
  for (const Output& y : ys) {
    for (visit(y); !stack.empty();) {
      Output& top = stack.back();
      if (top.index < std::ssize(top.node->inputs)) {
        visit(top.node->inputs[top.index++]);
      } else {
        order.push_back(top.node);
        stack.pop_back();
      }
    }
  }

  absl::flat_hash_set<Output> varying;
  const auto vary = [&](Output tensor) {
    return CarriesGradient(tensor, through_integers) &&
           varying.insert(tensor).second;
  };
  for (const Output& x : xs) vary(copies.Latest(x));
  for (Node* node : order) {
    if (HidesItsInputs(*node)) vary({node, 0});
  }
  for (bool again = true; again; again &= has_cycles) {
    again = false;
    for (Node* node : order) {
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (!varying.contains(copies.Latest(node->inputs[i]))) continue;
        if (StopsGradients(*node)) break;
        for (int out = 0; out < std::ssize(node->output_types); ++out)
          again |= Connects(*node, i, out) && vary({node, out});
        if (!PairsPorts(*node)) break;
      }
    }
  }

  std::vector<bool> passed(graph.size());
  for (std::vector<Output> open(ys.begin(), ys.end()); !open.empty();) {
    const Output tensor = copies.Latest(open.back());
    open.pop_back();
    if (!varying.contains(tensor) || !between.insert(tensor).second) continue;
    const Node& node = *tensor.node;
    if (passed[node.id] || StopsGradients(node)) continue;
    passed[node.id] = !PairsPorts(node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (Connects(node, i, tensor.index)) open.push_back(node.inputs[i]);
    }
  }
}

}  // namespace troupe
