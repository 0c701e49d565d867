// The gradient of a While. A copy of the loop counts its iterations, and pushes
// what the body's gradient needs onto lists. A second loop pops them.
#include <algorithm>
#include <utility>

#include "runtime/graph/codec/custom_gradient.h"
#include "runtime/graph/gradients/call_rules.h"
#include "runtime/graph/gradients/taped_function.h"

namespace troupe {
namespace {

// The tensor that this one is merely handed on from.
Output HandedOnFrom(Output tensor) {
  while (tensor.node->op == "Identity" ||
         (tensor.type().dtype == DType::kResource &&
          tensor.node->traits().calls == Calls::kWhile)) {
    if (tensor.node->attrs.Find(kCustomGradientAttr) != nullptr) break;
    tensor = tensor.node->inputs[tensor.index];
  }
  return tensor;
}

Output LoopVariable(DType dtype, GradientBuilder& build) {
  return build.Op("Placeholder", {},
                  OneAttribute("dtype", AttrValue::Type(dtype)));
}

class LoopRule {
 public:
  LoopRule(GradientStep& step, BackwardPass& pass, TapedFunction& cond,
           TapedFunction& body)
      : step_(step),
        node_(step.node),
        pass_(pass),
        build_(step.build),
        cond_(cond),
        body_(body),
        inner_(body.build()),
        size_(static_cast<int>(node_.inputs.size())) {
    for (int i = 0; i < size_; ++i)
      is_constant_.push_back(HandedOnFrom(body.result(i)) == body.argument(i));
  }

  void Apply() {
    const std::vector<bool> flows = FindFlows();
    std::vector<DType> seed_types(size_, DType::kInvalid);
    for (int i = 0; i < size_; ++i) {
      if (!flows[i] || is_constant_[i]) continue;
      seed_types[i] = node_.output_types[i].dtype;
      if (seed_types[i] == DType::kResource) {
        build_.Fail(Unimplemented("its variable ", i,
                                  " is a handle that may change in the loop"));
        return;
      }
    }
    const std::vector<Output> gradients =
        body_.Differentiate(seed_types, flows);
    if (!build_.status().ok()) return;

    // The backward loop has the count, the gradients, and then the tape.
    const Output left = LoopVariable(DType::kInt32, inner_);
    Carry(left, inner_.Op("Sub", {left, inner_.Int(1)}));
    std::vector<int> carried;
    for (int i = 0; i < size_; ++i) {
      const Output gradient = gradients[i];
      if (seed_types[i] != DType::kInvalid) {
        Carry(body_.seeds()[i], gradient.node != nullptr
                                    ? gradient
                                    : inner_.ZerosLike(body_.argument(i)));
      } else if (gradient.node != nullptr) {
        const Output sum = LoopVariable(gradient.type().dtype, inner_);
        Carry(sum, inner_.Total({sum, gradient}));
      } else {
        if (is_constant_[i]) step_.outgoing[i] = step_.incoming[i];
        continue;
      }
      carried.push_back(i);
    }
    if (carried.empty()) return;
    const std::vector<Output> tape = body_.FindTape(backward_.results);
    const Output copy = AddForwardCopy(tape);

    std::vector<Output> first = {build_.Pick(copy, size_)};
    for (const int i : carried) {
      first.push_back(step_.incoming[i].node != nullptr
                          ? step_.incoming[i]
                          : build_.ZerosLike(is_constant_[i]
                                                 ? node_.inputs[i]
                                                 : build_.Pick(copy, i),
                                             backward_.types[first.size()]));
    }
    ReadTape(tape, copy, first);
    FunctionOutline goes_on = {.types = backward_.types};
    goes_on.arguments[left] = 0;
    goes_on.results = {inner_.Op("Greater", {left, inner_.Int(0)})};
    backward_.keeps_control_edges = false;
    const Output loop = build_.Add(Loop("StatelessWhile", std::move(first),
                                        body_.Define(goes_on, "_backward_cond"),
                                        body_.Define(backward_, "_backward")));
    for (int i = 0; i < std::ssize(carried); ++i)
      step_.outgoing[carried[i]] = build_.Pick(loop, i + 1);
  }

 private:
  // The variables that lie, in some iteration, between a wanted input and an
  // output that has a gradient.
  std::vector<bool> FindFlows() const {
    const std::vector<bool> all(size_, true);
    std::vector<bool> varies = step_.wanted;
    for (bool grows = true; grows;) {
      grows = false;
      const GradientPaths paths = body_.Paths(all, varies);
      for (int i = 0; i < size_; ++i) {
        if (!varies[i] && paths.between.contains(body_.result(i)))
          varies[i] = grows = true;
      }
    }
    std::vector<bool> flows(size_);
    for (int i = 0; i < size_; ++i)
      flows[i] = varies[i] && step_.incoming[i].node != nullptr;
    for (bool grows = true; grows;) {
      grows = false;
      const GradientPaths paths = body_.Paths(flows, varies);
      for (int i = 0; i < size_; ++i) {
        if (!flows[i] && paths.between.contains(body_.argument(i)))
          flows[i] = grows = true;
      }
    }
    return flows;
  }

  // Adds a variable to the backward loop.
  void Carry(Output now, Output next) {
    backward_.AddArgument(now);
    backward_.results.push_back(next);
  }

  // The input of the node that the tensor is in each iteration, or -1.
  int ConstantIndex(Output tensor) const {
    const int index = body_.ArgumentIndex(HandedOnFrom(tensor));
    return index >= 0 && is_constant_[index] ? index : -1;
  }

  // Its outputs are the node's, the count, and a list for each tensor of the
  // tape that changes.
  Output AddForwardCopy(const std::vector<Output>& tape) {
    FunctionOutline cond = cond_.Forward();
    FunctionOutline body = body_.Forward();
    std::vector<Output> first = node_.inputs;
    const auto add = [&](Output start, Output now, Output next) {
      first.push_back(start);
      cond.AddUnused(now.type().dtype);
      body.AddArgument(now);
      body.results.push_back(next);
    };
    const Output count = LoopVariable(DType::kInt32, inner_);
    add(build_.Int(0), count, inner_.Op("AddV2", {count, inner_.Int(1)}));
    for (const Output& tensor : tape) {
      if (ConstantIndex(tensor) >= 0) continue;
      const Output list = LoopVariable(DType::kVariant, inner_);
      add(build_.Op("EmptyTensorList", {build_.Int(-1), build_.Int(-1)},
                    ElementType(tensor)),
          list, inner_.Op("TensorListPushBack", {list, tensor}));
    }
    return AddTapedCopy(
        Loop(node_.op, std::move(first), cond_.Define(cond, "_forward"),
             body_.Define(body, "_forward")),
        step_, pass_);
  }

  // Has the backward body take the tape from variables, which start as the
  // tensors that this appends to `first`.
  void ReadTape(const std::vector<Output>& tape, Output copy,
                std::vector<Output>& first) {
    FunctionOutline reader = backward_;
    reader.keeps_control_edges = false;
    for (const Output& tensor : tape) reader.AddArgument(tensor);
    const std::vector<const Node*> nodes = NodesOf(reader);
    absl::flat_hash_map<Output, Output> read;
    int kept = size_ + 1;
    for (const Output& tensor : tape) {
      if (const int index = ConstantIndex(tensor); index >= 0) {
        first.push_back(node_.inputs[index]);
        Carry(tensor, tensor);
      } else {
        first.push_back(build_.Pick(copy, kept++));
        const Output list = LoopVariable(DType::kVariant, inner_);
        const Output rest = inner_.Op(
            "TensorListPopBack", {list, inner_.Int(-1)}, ElementType(tensor));
        Carry(list, rest);
        read[tensor] = inner_.Pick(rest, 1);
      }
    }
    for (const Node* node : nodes) {
      for (Output& input : inner_.graph().node(node->id)->inputs) {
        if (const auto found = read.find(input); found != read.end())
          input = found->second;
      }
    }
  }

  static Attributes ElementType(Output tensor) {
    return OneAttribute("element_dtype", AttrValue::Type(tensor.type().dtype));
  }

  NodeSpec Loop(std::string op, std::vector<Output> first, FunctionRef cond,
                FunctionRef body) const {
    NodeSpec spec = {.op = std::move(op),
                     .inputs = std::move(first),
                     .device = node_.device};
    spec.attrs.Set("cond", AttrValue::Function(std::move(cond)));
    spec.attrs.Set("body", AttrValue::Function(std::move(body)));
    return spec;
  }

  GradientStep& step_;
  Node& node_;
  BackwardPass& pass_;
  GradientBuilder& build_;
  TapedFunction& cond_;
  TapedFunction& body_;
  GradientBuilder& inner_;  // In the body.
  const int size_;
  std::vector<bool> is_constant_;  // By variable.
  FunctionOutline backward_;
};

}  // namespace

void ApplyLoopRule(GradientStep& step, BackwardPass& pass) {
  const Node& node = step.node;
  const auto cond = TapedFunction::Open(FunctionsIn(node, "cond")[0],
                                        node.input_types, nullptr, pass);
  const auto body = TapedFunction::Open(
      FunctionsIn(node, "body")[0], node.input_types, &node.output_types, pass);
  if (body != nullptr) LoopRule(step, pass, *cond, *body).Apply();
}

}  // namespace troupe
