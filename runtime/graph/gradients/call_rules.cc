#include "runtime/graph/gradients/call_rules.h"

#include <memory>
#include <utility>

#include "runtime/graph/gradients/taped_function.h"

namespace troupe {
namespace {

// A value of that type, for the places on the tape that other branches fill.
Output Filler(DType dtype, GradientBuilder& build) {
  if (dtype == DType::kVariant) return build.Op("OptionalNone", {});
  absl::StatusOr<Tensor> empty = Tensor::Allocate(dtype, {0});
  if (dtype == DType::kResource || !empty.ok())
    return build.Fail(Unimplemented("a branch cannot keep a ", dtype));
  Attributes attrs = OneAttribute("dtype", AttrValue::Type(dtype));
  attrs.Set("value", AttrValue::OfTensor(*std::move(empty)));
  return build.Op("Const", {}, attrs);
}

// A node that runs one of its functions once. A call is such a node with one
// branch and no selector.
class BranchRule {
 public:
  BranchRule(GradientStep& step, BackwardPass& pass)
      : step_(step),
        node_(step.node),
        pass_(pass),
        build_(step.build),
        first_arg_(node_.traits().calls == Calls::kIf ||
                           node_.traits().calls == Calls::kCase
                       ? 1
                       : 0) {}

  void Apply(const std::vector<FunctionRef>& functions) {
    if (!Differentiate(functions) || flowing_.empty()) return;
    for (Branch& branch : branches_) {
      GradientBuilder& inner = branch.function->build();
      for (const int i : flowing_) {
        Output& gradient = branch.gradients[i];
        if (gradient.node == nullptr)
          gradient = inner.ZerosLike(branch.function->argument(i), types_[i]);
        branch.backward.results.push_back(gradient);
      }
      branch.tape = branch.function->FindTape(branch.backward.results);
    }

    // The backward node takes the seeds, and then each branch's tape.
    std::vector<Output> inputs(node_.inputs.begin(),
                               node_.inputs.begin() + first_arg_);
    for (size_t i = 0; i < step_.incoming.size(); ++i) {
      if (step_.incoming[i].node == nullptr) continue;
      inputs.push_back(step_.incoming[i]);
      for (Branch& branch : branches_)
        branch.backward.AddArgument(branch.function->seeds()[i]);
    }
    const Output copy = AddForwardCopy();
    int kept = static_cast<int>(node_.output_types.size());
    for (const Branch& owner : branches_) {
      for (const Output& tensor : owner.tape) {
        const int argument = owner.function->ArgumentIndex(tensor);
        inputs.push_back(argument >= 0 ? node_.inputs[first_arg_ + argument]
                                       : build_.Pick(copy, kept++));
        for (Branch& branch : branches_) {
          &branch == &owner ? branch.backward.AddArgument(tensor)
                            : branch.backward.AddUnused(tensor.type().dtype);
        }
      }
    }
    std::vector<FunctionRef> backward;
    for (Branch& branch : branches_) {
      branch.backward.keeps_control_edges = false;
      backward.push_back(branch.function->Define(branch.backward, "_backward"));
    }
    const Output result = build_.Add(
        Runner(backward, std::move(inputs), branches_[0].backward, false));
    for (int i = 0; i < std::ssize(flowing_); ++i)
      step_.outgoing[first_arg_ + flowing_[i]] = build_.Pick(result, i);
  }

 private:
  struct Branch {
    std::unique_ptr<TapedFunction> function;
    std::vector<Output> gradients;  // By argument.
    std::vector<Output> tape;
    FunctionOutline backward;
  };

  bool Differentiate(const std::vector<FunctionRef>& functions) {
    std::vector<DType> seed_types;
    for (const Output& seed : step_.incoming)
      seed_types.push_back(seed.node != nullptr ? seed.type().dtype
                                                : DType::kInvalid);
    const std::vector<bool> wanted(step_.wanted.begin() + first_arg_,
                                   step_.wanted.end());
    types_.resize(wanted.size(), DType::kInvalid);
    for (const FunctionRef& function : functions) {
      Branch& branch = branches_.emplace_back();
      branch.function = TapedFunction::Open(
          function, absl::MakeConstSpan(node_.input_types).subspan(first_arg_),
          &node_.output_types, pass_);
      if (branch.function == nullptr) return false;
      branch.gradients = branch.function->Differentiate(seed_types, wanted);
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (branch.gradients[i].node != nullptr)
          types_[i] = branch.gradients[i].type().dtype;
      }
    }
    for (int i = 0; i < std::ssize(types_); ++i) {
      if (types_[i] != DType::kInvalid) flowing_.push_back(i);
    }
    return build_.status().ok();
  }

  // Gives the node itself if nothing from within it is needed.
  Output AddForwardCopy() {
    std::vector<FunctionOutline> outlines;
    for (const Branch& branch : branches_) {
      FunctionOutline& forward =
          outlines.emplace_back(branch.function->Forward());
      for (const Branch& owner : branches_) {
        for (const Output& tensor : owner.tape) {
          if (owner.function->ArgumentIndex(tensor) >= 0) continue;
          forward.results.push_back(
              &branch == &owner
                  ? tensor
                  : Filler(tensor.type().dtype, branch.function->build()));
        }
      }
    }
    if (outlines[0].results.size() == node_.output_types.size())
      return {&node_, 0};
    std::vector<FunctionRef> functions;
    for (size_t i = 0; i < branches_.size(); ++i)
      functions.push_back(
          branches_[i].function->Define(outlines[i], "_forward"));
    return AddTapedCopy(
        Runner(functions, node_.inputs, outlines[0], node_.schema->is_stateful),
        step_, pass_);
  }

  // A node of the same kind, which runs `functions`.
  NodeSpec Runner(const std::vector<FunctionRef>& functions,
                  std::vector<Output> inputs, const FunctionOutline& outline,
                  bool is_stateful) const {
    NodeSpec spec = {.inputs = std::move(inputs), .device = node_.device};
    std::vector<DType> types;
    for (const Output& result : outline.results)
      types.push_back(result.type().dtype);
    spec.attrs.Set("Tout", AttrValue::Types(types));
    AttrValue value = AttrValue::Function(functions[0]);
    if (node_.traits().calls == Calls::kIf) {
      spec.op = is_stateful ? "If" : "StatelessIf";
      spec.attrs.Set("then_branch", value);
      spec.attrs.Set("else_branch", AttrValue::Function(functions[1]));
    } else if (node_.traits().calls == Calls::kCase) {
      spec.op = is_stateful ? "Case" : "StatelessCase";
      value.is_list = true;
      value.functions = functions;
      spec.attrs.Set("branches", value);
    } else {
      spec.op = is_stateful ? "StatefulPartitionedCall" : "PartitionedCall";
      spec.attrs.Set("f", value);
    }
    return spec;
  }

  GradientStep& step_;
  Node& node_;
  BackwardPass& pass_;
  GradientBuilder& build_;
  const int first_arg_;  // Among the node's inputs.
  std::vector<Branch> branches_;
  std::vector<DType> types_;  // Of the arguments' gradients.
  std::vector<int> flowing_;  // The arguments that get one in any branch.
};

}  // namespace

std::vector<FunctionRef> FunctionsIn(const Node& node, const char* attr) {
  const AttrValue* value = node.attrs.Find(attr);
  if (value == nullptr || value->functions.empty()) return {FunctionRef()};
  return value->functions;
}

Output AddTapedCopy(NodeSpec spec, const GradientStep& step,
                    BackwardPass& pass) {
  spec.control_inputs = step.node.control_inputs;
  const Output copy = step.build.Add(std::move(spec));
  std::vector<Output> originals;
  std::vector<Output> copies;
  for (int i = 0; i < std::ssize(step.node.output_types); ++i) {
    originals.push_back({&step.node, i});
    copies.push_back(step.build.Pick(copy, i));
  }
  pass.Supersede(originals, copies, &step.node);
  return copy;
}

bool ApplyCallRule(GradientStep& step, BackwardPass& pass) {
  const Node& node = step.node;
  std::vector<FunctionRef> functions;
  switch (node.traits().calls) {
    case Calls::kWhile:
      ApplyLoopRule(step, pass);
      return true;
    case Calls::kFunction:
      functions = FunctionsIn(node, "f");
      break;
    case Calls::kIf:
      functions = {FunctionsIn(node, "then_branch")[0],
                   FunctionsIn(node, "else_branch")[0]};
      break;
    case Calls::kCase:
      functions = FunctionsIn(node, "branches");
      break;
    case Calls::kNothing:
      if (node.schema == nullptr ||
          step.build.graph().functions().Find(node.op) == nullptr)
        return false;
      functions = {{node.op, node.attrs}};
  }
  BranchRule(step, pass).Apply(functions);
  return true;
}

}  // namespace troupe
