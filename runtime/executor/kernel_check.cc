#include "runtime/executor/kernel_check.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "runtime/stablehlo/saved/specialize.h"

namespace troupe {
namespace {

constexpr char kLateTypes[] =
#include "runtime/kernels/late_types.inc"
    ;

constexpr char kLateTypesPreamble[] =
    "# The types that kernels refuse only once they run, for KernelCheck. "
    "kernel_types_test writes this file.\n"
    "# A line names the types that are refused, or the only ones that are not. "
    "The attributes that it holds for follow.\n";

std::vector<DType> TypesOtherThan(const std::vector<DType>& types) {
  std::vector<DType> others;
  for (DType dtype : TensorTypes()) {
    if (std::ranges::count(types, dtype) == 0) others.push_back(dtype);
  }
  return others;
}

std::string LineFor(const std::vector<DType>& refused) {
  const std::vector<DType> taken = TypesOtherThan(refused);
  const bool lists_taken = taken.size() < refused.size();
  std::string line = lists_taken ? "only" : "not";
  for (DType dtype : lists_taken ? taken : refused)
    absl::StrAppend(&line, " ", DTypeName(dtype));
  return line;
}

absl::Status CheckTypeAttrs(const Node& node) {
  for (const AttrSchema& attr : node.schema->attrs) {
    if (attr.kind != AttrKind::kType) continue;
    const auto late = BuiltinLateTypes().find(node.op + "." + attr.name);
    for (DType dtype : node.attrs.Types(attr.name)) {
      const bool has_no_tensors =
          dtype != DType::kInvalid && ElementSize(dtype) == 0;
      if (has_no_tensors || (late != BuiltinLateTypes().end() &&
                             std::ranges::count(late->second, dtype) > 0)) {
        return Unimplemented("dtype ", dtype, " is not supported for '",
                             attr.name, "'");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<DType> TensorTypes() {
  constexpr int kMostTypes = 64;
  std::vector<DType> types;
  for (int number = 0; number < kMostTypes; ++number) {
    if (const auto dtype = static_cast<DType>(number); ElementSize(dtype) > 0)
      types.push_back(dtype);
  }
  return types;
}

const LateTypes& BuiltinLateTypes() {
  static const LateTypes* const kTypes = [] {
    auto* late = new LateTypes;
    std::vector<DType> refused;
    for (absl::string_view line :
         absl::StrSplit(kLateTypes, '\n', absl::SkipEmpty())) {
      if (line[0] == '#') continue;
      if (line[0] == ' ') {
        (*late)[std::string(line.substr(2))] = refused;
        continue;
      }
      refused.clear();
      for (absl::string_view word : absl::StrSplit(line, ' ')) {
        if (const auto dtype = DTypeFromName(word)) refused.push_back(*dtype);
      }
      if (absl::StartsWith(line, "only")) refused = TypesOtherThan(refused);
    }
    return late;
  }();
  return *kTypes;
}

std::string LateTypesText(const LateTypes& types) {
  std::map<std::string, std::string> groups;
  for (const auto& [attr, refused] : types)
    absl::StrAppend(&groups[LineFor(refused)], "  ", attr, "\n");
  std::string text = kLateTypesPreamble;
  for (const auto& [line, attrs] : groups)
    absl::StrAppend(&text, line, "\n", attrs);
  return text;
}

KernelCheck::KernelCheck(const KernelRegistry& kernels) : device_(kernels, {}) {
  // The program names no device, so errors come back as the kernels give them.
  program_.device = &device_;
  program_.environment = {&device_, &resources_, &no_files_};
  program_.kept = &kept_;
}

absl::Status KernelCheck::Check(const Node& node) {
  TROUPE_RETURN_IF_ERROR(CheckTypeAttrs(node));
  if (node.role != NodeRole::kOrdinary && node.role != NodeRole::kConst)
    return absl::OkStatus();
  if (node.traits().runs_module)
    TROUPE_RETURN_IF_ERROR(CheckSavedModule(node.attrs, "cpu"));
  FunctionSource source(program_);
  const absl::Status made = source.MakeKernel(node, "").status();
  // Which files a graph may reach is for its cluster to say.
  return absl::IsPermissionDenied(made) ? absl::OkStatus() : made;
}

}  // namespace troupe
