#include "runtime/stablehlo/builder.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "runtime/kernels/common/convert.h"

namespace troupe::hlo {
namespace {

// The host refuses what is larger with an error, where XLA might not.
constexpr int64_t kMostElements = int64_t{1} << 36;
constexpr int kMostAxes = 16;

// XLA walks the other axes of an empty tensor, however long they are.
bool IsInRange(const TensorType& type) {
  constexpr int64_t kMostEmptyPlaces = int64_t{1} << 16;
  if (type.size() < 0 || type.rank() > kMostAxes) return false;
  Shape sizes = type.shape;
  std::ranges::replace(sizes, 0, 1);
  return NumElements(sizes) <=
         (type.size() > 0 ? kMostElements : kMostEmptyPlaces);
}

std::string NameOf(Value value) { return absl::StrCat("%", value.id()); }

template <typename Describe>
std::string Listed(const std::vector<Value>& values, const Describe& describe) {
  return absl::StrJoin(values, ", ", [&](std::string* text, Value value) {
    text->append(describe(value));
  });
}

std::string ListOfTypes(const std::vector<Value>& values) {
  return Listed(values, [](Value value) { return value.type().Text(); });
}

std::string Declared(Value value) {
  return absl::StrCat(NameOf(value), ": ", value.type().Text());
}

// The bytes themselves, so that no float is rounded. MLIR packs the bytes of
// truth values in more than one way, so those are numbers that are converted.
std::string ConstantText(Value value) {
  const Tensor& tensor = value.definition().constant;
  const bool is_bool = tensor.dtype() == DType::kBool;
  const std::string type =
      TensorType{is_bool ? DType::kUint8 : tensor.dtype(), tensor.shape()}
          .Text();
  const std::string name = NameOf(value);
  const std::string elements =
      tensor.size() == 0
          ? ""
          : absl::StrCat("\"0x",
                         absl::BytesToHexString({tensor.raw(), tensor.bytes()}),
                         "\"");
  if (!is_bool)
    return absl::StrCat(name, " = stablehlo.constant dense<", elements,
                        "> : ", type, "\n");
  return absl::StrCat("%b", value.id(), " = stablehlo.constant dense<",
                      elements, "> : ", type, "\n", name,
                      " = stablehlo.convert %b", value.id(), " : (", type,
                      ") -> ", value.type().Text(), "\n");
}

Value ScalarAs(Builder& builder, DType dtype, const Tensor& number) {
  absl::StatusOr<Tensor> scalar = Tensor::Allocate(dtype, {});
  if (!scalar.ok() || !ConvertElements(number, *scalar).ok())
    return builder.Fail(absl::StrCat("it has the type ", DTypeName(dtype)));
  return builder.Constant(*scalar);
}

}  // namespace

std::optional<int64_t> Value::AsInt() const {
  const Tensor& tensor = definition().constant;
  if (!tensor.has_value() || tensor.size() != 1) return std::nullopt;
  if (tensor.dtype() == DType::kInt32) return tensor.scalar<int32_t>();
  if (tensor.dtype() == DType::kInt64) return tensor.scalar<int64_t>();
  if (tensor.dtype() == DType::kBool) return tensor.scalar<bool>();
  return std::nullopt;
}

Value Builder::Argument(TensorType type) {
  if (ElementText(type.dtype).empty())
    return Fail(absl::StrCat("it has the type ", DTypeName(type.dtype)));
  if (!IsInRange(type)) return Fail("a shape is out of range", type.dtype);
  definitions_.push_back({.type = std::move(type)});
  return {this, next_id() - 1};
}

Value Builder::Constant(const Tensor& tensor) {
  const TensorType type = TensorType::Of(tensor);
  const std::string key =
      tensor.size() <= kMostPrinted
          ? absl::StrCat(type.Text(),
                         absl::string_view(tensor.raw(), tensor.bytes()))
          : absl::StrCat(type.Text(),
                         reinterpret_cast<uintptr_t>(tensor.raw()));
  if (const auto known = constants_.find(key); known != constants_.end())
    return {this, known->second};
  const Value value = Argument(type);
  if (value.type() != type) return value;
  definitions_.back().constant = tensor;
  constants_[key] = value.id();
  return value;
}

Value Builder::Scalar(DType dtype, double number) {
  return ScalarAs(*this, dtype, Tensor::Scalar(number));
}

Value Builder::Integer(DType dtype, int64_t number) {
  return ScalarAs(*this, dtype, Tensor::Scalar(number));
}

Value Builder::Emit(absl::string_view op, const std::vector<Value>& operands,
                    TensorType type, std::string attributes,
                    const std::vector<Block>& regions) {
  return EmitMany(op, operands, {std::move(type)}, std::move(attributes),
                  regions)[0];
}

std::vector<Value> Builder::EmitMany(absl::string_view op,
                                     const std::vector<Value>& operands,
                                     const std::vector<TensorType>& types,
                                     std::string attributes,
                                     const std::vector<Block>& regions) {
  std::vector<Value> results;
  for (const TensorType& type : types) results.push_back(Argument(type));
  std::string& text = block_->text;
  if (!results.empty()) absl::StrAppend(&text, Listed(results, NameOf), " = ");
  absl::StrAppend(&text, "\"", op, "\"(", Use(operands), ")");
  for (const Block& region : regions) {
    absl::StrAppend(&text, &region == regions.data() ? " ({\n" : ", {\n");
    if (!region.arguments.empty())
      absl::StrAppend(&text, "^start(", Listed(region.arguments, Declared),
                      "):\n");
    absl::StrAppend(&text, region.text,
                    &region == &regions.back() ? "})" : "}");
  }
  if (!attributes.empty()) absl::StrAppend(&text, " {", attributes, "}");
  absl::StrAppend(&text, " : (", ListOfTypes(operands), ") -> (",
                  ListOfTypes(results), ")\n");
  if (results.size() == 1 && regions.empty()) {
    Definition& definition = definitions_[results[0].id()];
    definition.op = std::string(op);
    definition.attributes = std::move(attributes);
    definition.operands = operands;
  }
  return results;
}

std::string Builder::Use(const std::vector<Value>& operands) {
  for (const Value operand : operands) {
    if (std::exchange(definitions_[operand.id()].is_used, true) ||
        !operand.is_constant())
      continue;
    if (operand.size() > kMostPrinted) {
      large_constants_.push_back(operand);
    } else {
      printed_constants_ += ConstantText(operand);
    }
  }
  return Listed(operands, NameOf);
}

Value Builder::Fail(const std::string& reason, DType dtype) {
  status_.Update(Unimplemented(reason));
  definitions_.push_back(
      {.type = {ElementText(dtype).empty() ? DType::kFloat : dtype}});
  return {this, next_id() - 1};
}

void Builder::Finish(const std::vector<Value>& results) {
  results_ = results;
  EmitMany("func.return", results, {});
}

std::string Builder::Print(const std::vector<Parameter>& parameters) const {
  const auto declare = [](std::string* text, const Parameter& parameter) {
    absl::StrAppend(text, Declared(parameter.value));
    if (parameter.aliased_result)
      absl::StrAppend(text,
                      " {tf.aliasing_output = ", *parameter.aliased_result,
                      " : i32}");
  };
  return absl::StrCat("module @troupe {\nfunc.func @main(",
                      absl::StrJoin(parameters, ",\n", declare), ")\n-> (",
                      ListOfTypes(results_), ") {\n", printed_constants_,
                      function_.text, "}\n}\n");
}

std::string ArrayText(absl::Span<const int64_t> items) {
  return absl::StrCat("array<i64", items.empty() ? "" : ": ",
                      absl::StrJoin(items, ", "), ">");
}

std::string ListText(absl::Span<const int64_t> items) {
  return absl::StrCat("[", absl::StrJoin(items, ", "), "]");
}

}  // namespace troupe::hlo
