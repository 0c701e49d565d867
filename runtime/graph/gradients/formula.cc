#include "runtime/graph/gradients/formula.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "runtime/graph/gradients/rule_book.h"

namespace troupe {
namespace {

using Term = RuleBook::Term;

// Numbers take a type only when they go into an op.
struct FormulaValue {
  enum class Kind : uint8_t { kTensors, kNumber, kNumbers, kText };

  static FormulaValue Of(Output tensor) {
    FormulaValue value;
    value.tensors.push_back(tensor);
    return value;
  }
  static FormulaValue Number(double number) {
    FormulaValue value = {Kind::kNumber};
    value.numbers.push_back(number);
    return value;
  }
  static FormulaValue Text(std::string text) {
    return {.kind = Kind::kText, .text = std::move(text)};
  }

  bool is_tensors() const { return kind == Kind::kTensors; }
  double number() const { return numbers.empty() ? 0 : numbers[0]; }

  Kind kind = Kind::kTensors;
  std::vector<Output> tensors;  // None, one, or a list.
  std::vector<double> numbers;
  std::string text;
};

const Tensor* ScalarConstant(const FormulaValue& value) {
  if (value.tensors.size() != 1 ||
      value.tensors[0].node->role != NodeRole::kConst)
    return nullptr;
  const AttrValue* constant = value.tensors[0].node->attrs.Find("value");
  return constant != nullptr && constant->tensors.size() == 1 &&
                 constant->tensors[0].has_value() &&
                 constant->tensors[0].rank() == 0
             ? &constant->tensors[0]
             : nullptr;
}

bool IsComplexType(DType dtype) {
  return dtype == DType::kComplex64 || dtype == DType::kComplex128;
}

// Evaluates the terms of one rule or helper, each at most once.
class FormulaScope {
 public:
  using Value = FormulaValue;

  FormulaScope(const RuleBook::Rule& rule, GradientStep& step)
      : rule_(rule), step_(step), build_(step.build) {}

  void Bind(const std::string& name, Value value) {
    values_[name] = std::move(value);
  }

  // "dy" for an output "y" is known by the indices of those outputs.
  void BindGradient(const std::string& name, Value outputs) {
    gradients_[name] = std::move(outputs);
  }

  Value Named(const std::string& name) {
    if (const auto known = values_.find(name); known != values_.end())
      return known->second;
    Value value;
    if (const auto term = rule_.terms.find(name); term != rule_.terms.end()) {
      value = Evaluate(term->second);
    } else if (const auto of = gradients_.find(name); of != gradients_.end()) {
      for (const Output& output : of->second.tensors)
        value.tensors.push_back(step_.Incoming(output.index));
    } else if (name == "op") {
      value = Value::Text(step_.node.op);
    } else if (name != "none") {
      return Wrong(name);
    }
    return values_[name] = value;
  }

  Value CallHelper(const std::string& name, std::vector<Value> arguments) {
    const RuleBook::Rule* helper = RuleBook::Builtin().Find(name);
    if (helper == nullptr || helper->inputs.size() != arguments.size())
      return Wrong(name);
    FormulaScope inner(*helper, step_);
    for (size_t i = 0; i < arguments.size(); ++i)
      inner.Bind(helper->inputs[i], std::move(arguments[i]));
    return inner.Named("return");
  }

  Output TensorOf(const Value& value, DType dtype = DType::kInt32) {
    if (!value.is_tensors())
      return build_.Numbers(value.numbers, value.kind == Value::Kind::kNumbers,
                            dtype);
    return value.tensors.size() == 1 ? value.tensors[0]
                                     : Wrong("one tensor").tensors[0];
  }

 private:
  Value Wrong(const std::string& name) {
    return Value::Of(build_.Fail(Internal("its rule misuses ", name)));
  }

  Value Evaluate(const Term& term) {
    switch (term.kind) {
      case Term::Kind::kNumber:
        return Value::Number(term.number);
      case Term::Kind::kText:
        return Value::Text(term.name);
      case Term::Kind::kName:
        return Named(term.name);
      case Term::Kind::kAttribute:
        return Attribute(term.name);
      case Term::Kind::kCall:
        return absl::ascii_isupper(term.name[0]) ? CallOp(term) : Call(term);
      default:
        return Wrong(term.name);
    }
  }

  // One that the node lacks is zero.
  Value Attribute(const std::string& name) const {
    const AttrValue* attr = step_.node.attrs.Find(name);
    if (attr == nullptr) return Value::Number(0);
    if (!attr->strings.empty()) return Value::Text(attr->strings[0]);
    Value value = {attr->is_list ? Value::Kind::kNumbers
                                 : Value::Kind::kNumber};
    for (const int64_t number : attr->ints)
      value.numbers.push_back(static_cast<double>(number));
    for (const float number : attr->floats) value.numbers.push_back(number);
    return value;
  }

  // That of a tensor, or the one that is named or numbered.
  DType TypeOf(const Value& value) {
    if (value.is_tensors()) return TensorOf(value).type().dtype;
    if (value.text == "int32") return DType::kInt32;
    if (value.text == "float32") return DType::kFloat;
    return static_cast<DType>(value.number());
  }

  Value Call(const Term& call) {
    const std::string& name = call.name;
    const std::vector<Term>& operands = call.operands;
    if (name == "if" && operands.size() == 3)
      return Evaluate(operands[Evaluate(operands[0]).number() != 0 ? 1 : 2]);
    if (name == "given" && operands.size() == 1) {
      const std::vector<Output>& outputs = gradients_[operands[0].name].tensors;
      return Value::Number(!outputs.empty() &&
                           step_.incoming[outputs[0].index].node != nullptr);
    }
    std::vector<Value> values;
    for (const Term& operand : operands) values.push_back(Evaluate(operand));
    if (name == "list") return List(values);
    if (RuleBook::Builtin().Find(name) != nullptr)
      return CallHelper(name, std::move(values));
    if (values.size() == 1) return Unary(name, values[0]);
    if (values.size() == 2) return Binary(name, values[0], values[1]);
    return Wrong(name);
  }

  Value List(const std::vector<Value>& items) {
    Value list = {Value::Kind::kNumbers};
    for (const Value& item : items) {
      if (item.kind != Value::Kind::kNumber) return MakeOp("Pack", items, {});
      list.numbers.push_back(item.number());
    }
    return list;
  }

  Value Unary(const std::string& name, const Value& x) {
    if (name == "refuse") return Value::Of(build_.Fail(Unimplemented(x.text)));
    if (name == "scalar") return Value::Number(ScalarConstant(x) != nullptr);
    const Output tensor = TensorOf(x);
    const DType dtype = tensor.type().dtype;
    if (name == "complex") return Value::Number(IsComplexType(dtype));
    if (name == "integer") return Value::Number(IsInteger(dtype));
    if (name == "shape") return Value::Of(build_.ShapeOf(tensor));
    if (name == "zeros") return Value::Of(build_.ZerosLike(tensor));
    if (name != "all") return Wrong(name);
    Value all;
    for (int i = 0; i < std::ssize(tensor.node->output_types); ++i)
      all.tensors.push_back({tensor.node, i});
    return all;
  }

  Value Binary(const std::string& name, const Value& x, const Value& y) {
    if (name == "output")
      return Value::Of(build_.Pick(TensorOf(x), static_cast<int>(y.number())));
    if (name == "is") {
      const Tensor* constant = ScalarConstant(x);
      if (constant != nullptr && constant->dtype() == DType::kInt32)
        return Value::Number(constant->scalar<int32_t>() == y.number());
      return Value::Number(!x.is_tensors() && x.text == y.text &&
                           x.numbers == y.numbers);
    }
    if (name != "cast") return Wrong(name);
    const DType dtype = TypeOf(y);
    const Output tensor = TensorOf(x, dtype);
    if (tensor.type().dtype == dtype) return Value::Of(tensor);
    return Value::Of(build_.Op("Cast", {tensor},
                               OneAttribute("DstT", AttrValue::Type(dtype))));
  }

  AttrValue AttributeOf(const Value& value, AttrKind kind) {
    if (kind == AttrKind::kType) return AttrValue::Type(TypeOf(value));
    if (kind == AttrKind::kString) return AttrValue::String(value.text);
    if (kind == AttrKind::kBool) return AttrValue::Bool(value.number() != 0);
    if (kind == AttrKind::kFloat)
      return AttrValue::Float(static_cast<float>(value.number()));
    return AttrValue::Int(static_cast<int64_t>(value.number()));
  }

  // Takes over the attributes of the same names, but for types.
  void Inherit(const OpSchema& schema, Attributes& attrs) const {
    for (const AttrSchema& attr : schema.attrs) {
      const AttrValue* value = step_.node.attrs.Find(attr.name);
      if (value != nullptr && attr.kind != AttrKind::kType &&
          attrs.Find(attr.name) == nullptr)
        attrs.Set(attr.name, *value);
    }
  }

  Value CallOp(const Term& call) {
    const OpSchema* schema = build_.graph().ops().Find(call.name);
    if (schema == nullptr) return Wrong(call.name);
    std::vector<Value> inputs;
    Attributes attrs;
    for (const Term& operand : call.operands) {
      if (operand.kind == Term::Kind::kInherited) {
        Inherit(*schema, attrs);
      } else if (operand.kind != Term::Kind::kKeyword) {
        inputs.push_back(Evaluate(operand));
      } else if (const AttrSchema* attr = schema->FindAttr(operand.name)) {
        attrs.Set(attr->name,
                  AttributeOf(Evaluate(operand.operands[0]), attr->kind));
      } else {
        return Wrong(operand.name);
      }
    }
    if (!inputs.empty() && std::ranges::all_of(inputs, [](const Value& input) {
          return input.kind == Value::Kind::kNumber;
        })) {
      const double x = inputs.front().number();
      const double y = inputs.back().number();
      if (call.name == "Neg") return Value::Number(-x);
      if (call.name == "AddV2") return Value::Number(x + y);
      if (call.name == "Sub") return Value::Number(x - y);
      if (call.name == "Mul") return Value::Number(x * y);
    }
    return MakeOp(call.name, inputs, attrs);
  }

  // A number gets the type that the op's other inputs demand, or else int32.
  Value MakeOp(const std::string& op, const std::vector<Value>& operands,
               const Attributes& attrs) {
    std::vector<Output> inputs;
    std::vector<const Value*> numbers;  // By input; null for a tensor.
    for (const Value& operand : operands) {
      if (operand.is_tensors()) {
        inputs.insert(inputs.end(), operand.tensors.begin(),
                      operand.tensors.end());
        numbers.resize(inputs.size());
      } else {
        inputs.emplace_back();
        numbers.push_back(&operand);
      }
    }
    const std::vector<ArgSchema>& declared =
        build_.graph().ops().Find(op)->inputs;
    const int64_t lists = std::ranges::count_if(
        declared,
        [](const ArgSchema& arg) { return !arg.number_attr.empty(); });
    std::vector<const ArgSchema*> args;
    for (const ArgSchema& arg : declared) {
      const int64_t spare = std::ssize(inputs) - std::ssize(declared) + lists;
      args.insert(
          args.end(),
          arg.number_attr.empty() ? 1 : std::max<int64_t>(spare, 0) / lists,
          &arg);
    }
    if (args.size() != inputs.size()) return Wrong(op);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (numbers[i] == nullptr) continue;
      DType dtype = args[i]->dtype;
      for (size_t j = 0; j < inputs.size() && dtype == DType::kInvalid; ++j) {
        if (numbers[j] == nullptr && args[j]->type_attr == args[i]->type_attr)
          dtype = inputs[j].type().dtype;
      }
      inputs[i] = TensorOf(*numbers[i],
                           dtype != DType::kInvalid ? dtype : DType::kInt32);
    }
    return Value::Of(build_.Op(op.c_str(), inputs, attrs));
  }

  const RuleBook::Rule& rule_;
  GradientStep& step_;
  GradientBuilder& build_;
  std::map<std::string, Value> values_;
  std::map<std::string, Value> gradients_;
};

// The tensors from `first` to before `end` that one of a rule's names means.
struct NamedPorts {
  std::string name;
  size_t first;
  size_t end;
};

// A name with a star takes what the others leave. Any past the last get none.
std::vector<NamedPorts> NamePorts(const std::vector<std::string>& names,
                                  size_t count) {
  std::vector<NamedPorts> ports;
  size_t next = 0;
  for (const std::string& name : names) {
    const bool is_list = name.starts_with('*');
    const size_t end =
        std::min(count, next + (is_list ? count + 1 - names.size() : 1));
    ports.push_back({name.substr(is_list ? 1 : 0), next, end});
    next = end;
  }
  return ports;
}

void TakeGradient(const NamedPorts& input, const RuleBook::Rule& rule,
                  FormulaScope& scope, GradientStep& step) {
  for (size_t i = input.first; i < input.end; ++i) {
    if (!step.wanted[i]) continue;
    if (rule.terms.contains("d" + input.name)) {
      const std::vector<Output> found = scope.Named("d" + input.name).tensors;
      if (found.size() > 1) {
        step.outgoing[i] = found[i - input.first];
      } else if (!found.empty()) {
        step.outgoing[i] = found[0];
      }
    } else if (!IsInteger(step.node.input_types[i].dtype)) {
      step.build.Fail(Unimplemented("no gradient is defined for input ", i,
                                    " of the op ", step.node.op));
    }
  }
}

}  // namespace

bool ApplyFormulas(GradientStep& step) {
  const RuleBook& book = RuleBook::Builtin();
  step.build.Fail(book.status);
  Node& node = step.node;
  const RuleBook::Rule* rule = book.Find(node.op);
  if (rule == nullptr || !absl::ascii_isupper(node.op[0])) return false;
  FormulaScope scope(*rule, step);
  const std::vector<NamedPorts> inputs =
      NamePorts(rule->inputs, node.inputs.size());
  for (const NamedPorts& input : inputs) {
    FormulaValue value;
    for (size_t i = input.first; i < input.end; ++i)
      value.tensors.push_back(node.inputs[i]);
    scope.Bind(input.name, std::move(value));
  }
  for (const NamedPorts& output :
       NamePorts(rule->outputs, node.output_types.size())) {
    FormulaValue value;
    for (size_t i = output.first; i < output.end; ++i)
      value.tensors.push_back({&node, static_cast<int>(i)});
    scope.BindGradient("d" + output.name, value);
    scope.Bind(output.name, std::move(value));
  }
  if (rule->terms.contains("check")) scope.Named("check");
  for (const NamedPorts& input : inputs)
    TakeGradient(input, *rule, scope, step);
  return true;
}

Output ApplyHelper(const char* name, absl::Span<const Output> arguments,
                   GradientStep& step) {
  std::vector<FormulaValue> values;
  for (const Output& argument : arguments)
    values.push_back(FormulaValue::Of(argument));
  const RuleBook::Rule no_rule;
  FormulaScope scope(no_rule, step);
  return scope.TensorOf(scope.CallHelper(name, std::move(values)));
}

bool IsListedAsConstant(const std::string& op) {
  const RuleBook::Rule* rule = RuleBook::Builtin().Find(op);
  return rule != nullptr && rule->inputs.empty();
}

std::vector<std::string> OpsWithFormulas() {
  std::vector<std::string> ops;
  for (const auto& [name, rule] : RuleBook::Builtin().by_name) {
    if (absl::ascii_isupper(name[0])) ops.push_back(name);
  }
  return ops;
}

}  // namespace troupe
