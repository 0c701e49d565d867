#include "tests/kernel_types/survey.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "runtime/executor/control_flow_kernels.h"

namespace troupe {
namespace {

constexpr size_t kMostCallsOfAnOp = 6;
constexpr int64_t kMostElements = 20'000;

bool TypesAnInput(const OpSchema& schema, const std::string& attr) {
  return std::ranges::any_of(schema.inputs, [&](const ArgSchema& input) {
    return input.type_attr == attr || input.type_list_attr == attr;
  });
}

bool SetsALength(const OpSchema& schema, const std::string& attr) {
  const auto sets = [&](const ArgSchema& arg) {
    return arg.number_attr == attr;
  };
  return std::ranges::any_of(schema.inputs, sets) ||
         std::ranges::any_of(schema.outputs, sets);
}

// In a list, all types that are the first one change.
void SetType(Attributes& attrs, const std::string& name, DType dtype) {
  AttrValue value = *attrs.Find(name);
  std::ranges::replace(value.ints, int64_t{value.ints[0]},
                       static_cast<int64_t>(dtype));
  attrs.Set(name, std::move(value));
}

std::string KindOfCall(const Attributes& attrs,
                       const std::vector<Tensor>& inputs) {
  std::string kind;
  for (const Tensor& input : inputs)
    absl::StrAppend(&kind, input.rank(), input.size() > 0 ? "+" : "-");
  for (const auto& [name, value] : attrs.entries()) {
    absl::StrAppend(&kind, absl::StrJoin(value.ints, ","),
                    absl::StrJoin(value.strings, ","), ";");
  }
  return kind;
}

}  // namespace

Survey::Survey() : device_(CpuKernels(), {.memory_limit = int64_t{16} << 20}) {}

bool Survey::Wants(const OpSchema& schema, const Attributes& attrs,
                   const KernelContext& context) {
  const std::set<std::string>& seen = seen_[schema.name];
  if (seen.size() >= kMostCallsOfAnOp) return false;
  std::vector<Tensor> inputs;
  int64_t elements = 0;
  for (int i = 0; i < context.num_inputs(); ++i) {
    inputs.push_back(context.input(i));
    elements += inputs.back().size();
  }
  return elements <= kMostElements && !seen.contains(KindOfCall(attrs, inputs));
}

void Survey::Add(const KernelCall& call) {
  const OpSchema& schema = *call.schema;
  const bool is_first = !Covers(schema.name);
  seen_[schema.name].insert(KindOfCall(call.attrs, call.inputs));
  std::vector<std::string> type_attrs;
  for (const AttrSchema& attr : schema.attrs) {
    if (attr.kind != AttrKind::kType) {
      TryOtherValues(call, attr);
    } else if (!call.attrs.Types(attr.name).empty()) {
      type_attrs.push_back(attr.name);
    }
  }
  const std::vector<DType> types = TensorTypes();
  for (const std::string& attr : type_attrs) {
    for (DType dtype : call.attrs.Types(attr))
      recorded_.insert({{schema.name + "." + attr, dtype}});
    for (DType dtype : types) TryTypes(call, {{attr, dtype}});
    if (!is_first) continue;
    for (const std::string& other : type_attrs) {
      if (other == attr || !TypesAnInput(schema, attr)) continue;
      // Inputs may have to agree, and a result's type may follow from theirs.
      for (DType dtype : types) {
        for (DType second :
             TypesAnInput(schema, other) ? std::vector{dtype} : types)
          TryTypes(call, {{attr, dtype}, {other, second}});
      }
    }
  }
}

void Survey::TryTypes(const KernelCall& call, const Choice& by_attr) {
  Attributes attrs = call.attrs;
  Choice choice;
  for (const auto& [attr, dtype] : by_attr) {
    SetType(attrs, attr, dtype);
    choice.emplace_back(call.schema->name + "." + attr, dtype);
  }
  const TrialEnd end = TryCall(call, attrs, device_).end;
  if (end == TrialEnd::kRuns) running_.insert(choice);
  if (end == TrialEnd::kRefusedLate) refused_.insert(choice);
}

void Survey::TryOtherValues(const KernelCall& call, const AttrSchema& attr) {
  std::vector<AttrValue> values;
  if (attr.is_list || SetsALength(*call.schema, attr.name)) return;
  if (attr.kind == AttrKind::kBool) {
    values = {AttrValue::Bool(!call.attrs.Bool(attr.name))};
  } else if (attr.kind == AttrKind::kInt) {
    for (int number : {-1, 0, 1, 2, 3}) {
      if (number >= attr.minimum.value_or(number))
        values.push_back(AttrValue::Int(number));
    }
  } else if (attr.kind == AttrKind::kString) {
    std::set<std::string>& known = strings_[attr.name];
    known.insert({call.attrs.String(attr.name), "", "other"});
    for (const std::string& text : known)
      values.push_back(AttrValue::String(text));
  }
  for (const AttrValue& value : values) {
    Attributes attrs = call.attrs;
    attrs.Set(attr.name, value);
    const TrialResult result = TryCall(call, attrs, device_);
    if (result.end != TrialEnd::kRefusedLate) continue;
    refused_values_.insert(
        absl::StrCat(call.schema->name, " refuses a value of ", attr.name,
                     " only when it runs: ", result.status.message()));
  }
}

LateTypes Survey::Conclude(std::set<std::string>& faults) const {
  faults = refused_values_;
  std::set<Choice::value_type> table;
  std::set<Choice::value_type> ever_runs;
  const auto foretells = [&](const Choice& choice) {
    return std::ranges::any_of(
        choice, [&](const auto& one) { return table.contains(one); });
  };
  const auto text = [](const Choice& choice) {
    return absl::StrJoin(
        choice, " with ", [](std::string* out, const auto& one) {
          absl::StrAppend(out, one.first, " = ", DTypeName(one.second));
        });
  };
  for (const Choice& choice : running_)
    ever_runs.insert(choice.begin(), choice.end());
  for (const Choice& choice : refused_) {
    if (choice.size() == 1) table.insert(choice[0]);
  }
  for (const Choice& choice : refused_) {
    if (foretells(choice)) continue;
    const auto cause = std::ranges::find_if(
        choice, [&](const auto& one) { return !ever_runs.contains(one); });
    if (cause != choice.end()) {
      table.insert(*cause);
    } else {
      faults.insert(text(choice) + " is refused only as a pair");
    }
  }
  for (const Choice& choice : recorded_) {
    if (foretells(choice))
      faults.insert(text(choice) +
                    " runs in a case, and is refused in a trial");
  }
  // A type that is refused for some inputs counts as refused. But one that is
  // refused only beside another type would raise false alarms.
  for (const Choice& choice : running_) {
    const auto is_partly_refused = [&](const auto& one) {
      return table.contains(one) && running_.contains({one});
    };
    if (foretells(choice) && std::ranges::none_of(choice, is_partly_refused))
      faults.insert(text(choice) + " runs only as a pair");
  }
  LateTypes late;
  for (const auto& [attr, dtype] : table) late[attr].push_back(dtype);
  return late;
}

}  // namespace troupe
