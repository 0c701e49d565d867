#include "runtime/graph/gradients/taped_function.h"

#include <algorithm>
#include <utility>

#include "runtime/graph/codec/custom_gradient.h"
#include "runtime/graph/codec/import.h"
#include "runtime/graph/gradients/rules.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

constexpr int kMaxFunctionDepth = 64;

bool HaveTypes(const std::vector<Node*>& ports,
               absl::Span<const PortType> types) {
  return std::equal(ports.begin(), ports.end(), types.begin(), types.end(),
                    [](const Node* port, const PortType& type) {
                      return port->attrs.Type("T") == type.dtype;
                    });
}

void UseLatestCopies(const Supersessions& copies, FunctionBody& body) {
  copies.Apply(body.graph);
  for (Node*& effect : body.control_results) effect = copies.Latest(effect);
}

absl::StatusOr<FunctionBody> BodyToDifferentiate(
    const FunctionRef& function, absl::Span<const PortType> args,
    const std::vector<PortType>* results, const BackwardPass& caller) {
  if (caller.depth() >= kMaxFunctionDepth) {
    return Unimplemented(
        "its functions call themselves, or are nested more "
        "than ",
        kMaxFunctionDepth, " deep");
  }
  const Graph& graph = caller.build().graph();
  if (const std::string chosen =
          CustomGradientOf(graph.functions(), function.name);
      !chosen.empty())
    return CustomGradientError(chosen);
  TROUPE_ASSIGN_OR_RETURN(FunctionBody body,
                          InstantiateFunction(graph, function));
  if (!HaveTypes(body.args, args) ||
      (results != nullptr ? !HaveTypes(body.results, *results)
                          : body.results.size() != 1)) {
    return InvalidArgument("function '", function.name,
                           "' does not take and give what the node does");
  }
  TROUPE_ASSIGN_OR_RETURN(const Supersessions copies,
                          Supersessions::Of(body.graph));
  UseLatestCopies(copies, body);
  return body;
}

}  // namespace

TapedFunction::TapedFunction(std::string name, FunctionBody body,
                             BackwardPass& caller)
    : name_(std::move(name)),
      body_(std::move(body)),
      caller_(caller),
      forward_size_(body_.graph.size()),
      build_(body_.graph, UnusedScope(body_.graph, "gradients"),
             caller.build().budget()) {}

std::unique_ptr<TapedFunction> TapedFunction::Open(
    const FunctionRef& function, absl::Span<const PortType> args,
    const std::vector<PortType>* results, BackwardPass& caller) {
  if (!caller.build().status().ok()) return nullptr;
  absl::StatusOr<FunctionBody> body =
      BodyToDifferentiate(function, args, results, caller);
  caller.build().Fail(body.status());
  if (body.ok()) caller.build().Spend(body->graph.size());
  if (!caller.build().status().ok()) return nullptr;
  return std::make_unique<TapedFunction>(function.name, *std::move(body),
                                         caller);
}

GradientPaths TapedFunction::Paths(const std::vector<bool>& results,
                                   const std::vector<bool>& arguments) const {
  std::vector<Output> ys;
  std::vector<Output> xs;
  for (int i = 0; i < std::ssize(results); ++i) {
    if (results[i]) ys.push_back(result(i));
  }
  for (int i = 0; i < std::ssize(arguments); ++i) {
    if (arguments[i]) xs.push_back(argument(i));
  }
  return {body_.graph, Supersessions(), ys, xs, caller_.through_integers()};
}

std::vector<Output> TapedFunction::Differentiate(
    const std::vector<DType>& seed_types, const std::vector<bool>& wanted) {
  std::vector<Output> ys;
  std::vector<Output> seeds;
  seeds_.resize(seed_types.size());
  for (int i = 0; i < std::ssize(seed_types); ++i) {
    if (seed_types[i] == DType::kInvalid) continue;
    seeds_[i] =
        build_.Op("Placeholder", {},
                  OneAttribute("dtype", AttrValue::Type(seed_types[i])));
    ys.push_back(result(i));
    seeds.push_back(seeds_[i]);
  }
  std::vector<Output> xs;
  for (int i = 0; i < std::ssize(wanted); ++i) {
    if (wanted[i]) xs.push_back(argument(i));
  }
  BackwardPass pass(build_, caller_.depth() + 1, caller_.through_integers());
  const absl::StatusOr<std::vector<Output>> found =
      build_.status().ok() ? pass.Run(ys, seeds, xs) : build_.status();
  std::vector<Output> gradients(wanted.size());
  if (!found.ok()) {
    caller_.build().Fail(
        Annotate(found.status(), absl::StrCat("function '", name_, "'")));
    return gradients;
  }
  UseLatestCopies(pass.copies(), body_);
  caller_.build().graph().functions() = body_.graph.functions();
  auto next = found->begin();
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) gradients[i] = *next++;
  }
  return gradients;
}

std::vector<Output> TapedFunction::FindTape(
    const std::vector<Output>& results) {
  if (!build_.status().ok()) return {};
  const Graph& graph = body_.graph;
  // Copies that keep a tape of their own are new, but belong to the forward
  // pass. So does a look at a forward tensor's shape, which spares keeping it.
  std::vector<bool> is_forward = ReachableFrom(graph, body_.results);
  std::fill_n(is_forward.begin(), forward_size_, true);
  for (int id = forward_size_; id < graph.size(); ++id) {
    const Node& node = *graph.node(id);
    if (OnlyMeasures(node) &&
        std::ranges::all_of(node.inputs, [&](const Output& input) {
          return is_forward[input.node->id];
        }))
      is_forward[id] = true;
  }
  std::vector<Output> tape;
  absl::flat_hash_set<Output> seen;
  for (std::vector<Output> open = results; !open.empty();) {
    const Output tensor = open.back();
    open.pop_back();
    const Node& node = *tensor.node;
    if (!seen.insert(tensor).second || node.role == NodeRole::kConst) continue;
    if (is_forward[node.id]) {
      tape.push_back(tensor);
    } else {
      open.insert(open.end(), node.inputs.begin(), node.inputs.end());
    }
  }
  return tape;
}

FunctionOutline TapedFunction::Forward() const {
  FunctionOutline outline = {.effects = body_.control_results};
  for (Node* arg : body_.args) outline.AddArgument({arg, 0});
  for (const Node* result : body_.results) {
    outline.results.push_back(result->inputs[0]);
  }
  return outline;
}

int TapedFunction::ArgumentIndex(Output tensor) const {
  return tensor.node->role == NodeRole::kArg
             ? static_cast<int>(tensor.node->attrs.Int("index"))
             : -1;
}

FunctionRef TapedFunction::Define(const FunctionOutline& outline,
                                  const char* suffix) {
  caller_.build().Fail(build_.status());
  return DefineFunction(outline, name_ + suffix, caller_.build());
}

}  // namespace troupe
