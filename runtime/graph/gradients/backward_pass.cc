#include "runtime/graph/gradients/backward_pass.h"

#include <algorithm>
#include <utility>

#include "runtime/graph/gradients/call_rules.h"
#include "runtime/graph/gradients/rules.h"

namespace troupe {

void BackwardPass::Supersede(absl::Span<const Output> originals,
                             absl::Span<const Output> by, Node* whole) {
  const auto link = [&](NodeSpec spec) {
    spec.op = kSupersedeOp;
    Node* added = build_.Add(std::move(spec)).node;
    if (build_.status().ok()) build_.Fail(copies_.Add(*added));
    return added;
  };
  NodeSpec all;
  if (whole != nullptr) {
    all.attrs.Set("whole_nodes", AttrValue::Bool(true));
    all.control_inputs = {whole, by[0].node};
  }
  std::vector<Output> their_copies;
  for (size_t i = 0; i < originals.size(); ++i) {
    // One node cannot take the handles of variables on different devices.
    if (originals[i].type().dtype == DType::kResource) {
      all.control_inputs.push_back(link({.inputs = {originals[i], by[i]}}));
    } else {
      all.inputs.push_back(originals[i]);
      their_copies.push_back(by[i]);
    }
  }
  all.inputs.insert(all.inputs.end(), their_copies.begin(), their_copies.end());
  links_.push_back(link(std::move(all)));
}

std::vector<Node*> BackwardPass::links_used() const {
  std::vector<bool> is_used(build_.graph().size());
  for (const Node* link : links_) is_used[link->id] = true;
  std::vector<Node*> used;
  for (const auto& node : build_.graph().nodes()) {
    // The link of a handle is of no use without that of the rest of its node.
    if (node->op == kSupersedeOp &&
        (is_used[node->id] ||
         std::ranges::any_of(node->control_inputs, [&](const Node* source) {
           return is_used[source->id];
         })))
      used.push_back(node.get());
  }
  return used;
}

absl::StatusOr<GradientPaths> BackwardPass::FindPaths(
    absl::Span<const Output> ys, absl::Span<const Output> xs) {
  GradientPaths paths(build_.graph(), copies_, ys, xs, through_integers_);
  std::vector<Node*> exits;
  for (Node* node : paths.order) {
    if (node->role == NodeRole::kExit && paths.between.contains({node, 0}))
      exits.push_back(node);
  }
  if (exits.empty()) return paths;
  TROUPE_RETURN_IF_ERROR(SupersedeFrameLoops(exits, *this));
  return GradientPaths(build_.graph(), copies_, ys, xs, through_integers_);
}

// A tensor within something that has been copied would seem to have no effect.
absl::Status BackwardPass::CheckNotInside(absl::Span<const Output> xs,
                                          const GradientPaths& paths) const {
  std::vector<bool> known(build_.graph().size());
  for (const Node* node : paths.order) known[node->id] = true;
  std::vector<bool> inside(known.size());
  std::vector<Output> open;
  for (const Node* link : paths.links) {
    if (!inside[link->id])
      open.insert(open.end(), link->inputs.begin(), link->inputs.end());
    inside[link->id] = true;
  }
  while (!open.empty()) {
    const Node* node = open.back().node;
    open.pop_back();
    if (known[node->id] || inside[node->id]) continue;
    inside[node->id] = true;
    open.insert(open.end(), node->inputs.begin(), node->inputs.end());
  }
  for (const Output& x : xs) {
    if (copies_.Latest(x) == x && inside[x.node->id] &&
        x.node->role != NodeRole::kArg) {
      return InvalidArgument("there is no derivative by '", x.name(),
                             "', which lies within a loop or a call; ask for "
                             "one by what goes into that");
    }
  }
  return absl::OkStatus();
}

void BackwardPass::ApplyRule(GradientStep& step) {
  const Node& node = step.node;
  if (node.role == NodeRole::kEnter || node.role == NodeRole::kNextIteration) {
    build_.Fail(
        InvalidArgument("it is within a loop; differentiate the loop's "
                        "results"));
  } else if (depth_ > 0 && (node.role == NodeRole::kSwitch ||
                            node.role == NodeRole::kMerge)) {
    // What a function keeps for its gradient must not be dead.
    build_.Fail(
        Unimplemented("Switch and Merge have no gradient in a function "
                      "or a loop; use If or Case there"));
  } else if (!ApplyCallRule(step, *this)) {
    ApplyOpRule(step);
  }
}

absl::StatusOr<std::vector<Output>> BackwardPass::Run(
    absl::Span<const Output> ys, absl::Span<const Output> seeds,
    absl::Span<const Output> xs) {
  TROUPE_ASSIGN_OR_RETURN(copies_, Supersessions::Of(build_.graph()));
  TROUPE_ASSIGN_OR_RETURN(const GradientPaths paths, FindPaths(ys, xs));
  TROUPE_RETURN_IF_ERROR(CheckNotInside(xs, paths));
  links_.insert(links_.end(), paths.links.begin(), paths.links.end());

  // The copies that rules make from here on are not on the paths.
  const Supersessions copies = copies_;
  absl::flat_hash_map<Output, std::vector<Output>> terms;
  for (size_t i = 0; i < ys.size(); ++i) {
    const Output y = copies.Latest(ys[i]);
    if (paths.between.contains(y)) terms[y].push_back(seeds[i]);
  }
  const auto total = [&](Output tensor) {
    const auto found = terms.find(tensor);
    if (found == terms.end()) return Output();
    found->second = {build_.Total(found->second)};
    return found->second[0];
  };
  for (auto next = paths.order.rbegin(); next != paths.order.rend(); ++next) {
    Node& node = **next;
    GradientStep step = {build_, node};
    for (const Output& input : node.inputs)
      step.wanted.push_back(paths.between.contains(copies.Latest(input)));
    build_.Follow(node);
    bool arrives = false;
    for (int i = 0; i < std::ssize(node.output_types); ++i) {
      step.incoming.push_back(total({&node, i}));
      arrives |= step.incoming[i].node != nullptr;
    }
    if (!arrives ||
        (std::ranges::count(step.wanted, true) == 0 && !HidesItsInputs(node)))
      continue;
    step.outgoing.resize(node.inputs.size());
    ApplyRule(step);
    TROUPE_RETURN_IF_ERROR(
        Annotate(build_.status(), "cannot differentiate " + node.Describe()));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (step.wanted[i] && step.outgoing[i].node != nullptr)
        terms[copies.Latest(node.inputs[i])].push_back(step.outgoing[i]);
    }
  }
  std::vector<Output> gradients;
  for (const Output& x : xs) gradients.push_back(total(copies.Latest(x)));
  TROUPE_RETURN_IF_ERROR(build_.status());
  return gradients;
}

}  // namespace troupe
