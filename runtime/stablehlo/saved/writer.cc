#include "runtime/stablehlo/saved/writer.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"

namespace troupe::saved {
namespace {

std::string DimsText(const Type& type) {
  std::string text;
  for (const int64_t dim : type.dims()) absl::StrAppend(&text, dim, "x");
  return text;
}

std::string VhloTypeText(const Type& type) {
  if (type.kind == Type::kToken) return "!vhlo.token_v1";
  return absl::StrCat("!vhlo.tensor_v1<", DimsText(type), "!vhlo.",
                      type.element->in_vhlo, ">");
}

// The syntax of a function's type has no empty list but "()".
std::string VhloTypeList(absl::Span<const Type> types) {
  if (types.empty()) return "()";
  return absl::StrJoin(types, ", ", [](std::string* out, const Type& type) {
    out->append(VhloTypeText(type));
  });
}

void AppendQuoted(absl::string_view bytes, std::string& out) {
  out += '"';
  for (const char byte : bytes) {
    if (absl::ascii_isprint(byte) && byte != '"' && byte != '\\') {
      out += byte;
    } else {
      absl::StrAppend(&out, "\\", absl::BytesToHexString({&byte, 1}));
    }
  }
  out += '"';
}

bool IsBoolList(const Attr& tensor) {
  return tensor.type.element->kind == Element::kBool &&
         NumElements(tensor.type.dims()) > 1 &&
         (tensor.numbers || tensor.bytes.size() > 1);
}

// Releases of MLIR differ in how they pack booleans, so those are written as a
// list. It is flat, and so only fits a vector.
void AppendElements(const Attr& tensor, std::string& out) {
  const int64_t count = NumElements(tensor.type.dims());
  if (count == 0) return;
  if (tensor.type.element->kind == Element::kBool) {
    const bool list = IsBoolList(tensor);
    if (list) out += '[';
    for (int64_t i = 0; i < (list ? count : 1); ++i) {
      if (i > 0) out += ',';
      const bool truth =
          tensor.numbers ? (*tensor.numbers)[i] != 0 : SavedBool(tensor, i);
      out += truth ? '1' : '0';
    }
    if (list) out += ']';
    return;
  }
  std::string packed;
  if (tensor.numbers) {
    const Element& element = *tensor.type.element;
    const int unused = 64 - element.bits;
    for (const int64_t number : *tensor.numbers) {
      const uint64_t bits = static_cast<uint64_t>(number) << unused >> unused;
      for (int i = 0; i < element.bytes(); ++i)
        packed += static_cast<char>(bits >> (8 * i));
    }
  }
  absl::StrAppend(
      &out, "\"0x",
      absl::BytesToHexString(tensor.numbers ? packed : tensor.bytes), "\"");
}

}  // namespace

Values Writer::OpenRegion(absl::Span<const Type> args) {
  Values values;
  std::string label = "^bb0(";
  for (const Type& type : args) {
    absl::StrAppend(&label, values.empty() ? "%" : ", %", next_id_, ": ",
                    TypeAlias(type));
    values.push_back({.type = type, .id = next_id_++});
  }
  label += "):\n";
  Count(label.size());
  if (open_.empty()) {
    main_args_.assign(args.begin(), args.end());
    main_label_ = std::exchange(label, "");
  }
  open_.push_back(std::move(label));
  return values;
}

std::string Writer::CloseRegion(absl::Span<const Value> results) {
  Write("return_v1", results, {}, {});
  std::string text = std::move(open_.back());
  open_.pop_back();
  return text;
}

Values Writer::Write(absl::string_view name, absl::Span<const Value> operands,
                     absl::Span<const NamedAttr> attrs,
                     absl::Span<const Type> results,
                     absl::Span<const std::string> regions) {
  std::vector<std::string> uses, operand_types, definitions, result_types;
  for (const Value& operand : operands) {
    uses.push_back(absl::StrCat("%", IdOf(operand)));
    operand_types.push_back(TypeAlias(operand.type));
  }
  Values values;
  for (const Type& type : results) {
    definitions.push_back(absl::StrCat("%", next_id_));
    result_types.push_back(TypeAlias(type));
    values.push_back({.type = type, .id = next_id_++});
  }
  const std::string head = absl::StrCat(
      absl::StrJoin(definitions, ", "), results.empty() ? "" : " = ", "\"vhlo.",
      name, "\"(", absl::StrJoin(uses, ", "), ")");
  std::string tail;
  for (const NamedAttr& attr : attrs) {
    absl::StrAppend(&tail, tail.empty() ? " {" : ", ", attr.name, " = ");
    AppendAttr(*attr.value, tail);
  }
  absl::StrAppend(&tail, attrs.empty() ? "" : "}", " : (",
                  absl::StrJoin(operand_types, ", "), ") -> (",
                  absl::StrJoin(result_types, ", "), ")\n");
  Count(head.size() + tail.size());
  if (!status_.ok()) return values;
  std::string& out = open_.back();
  out += head;
  for (size_t i = 0; i < regions.size(); ++i)
    absl::StrAppend(&out, i == 0 ? " ({\n" : "}, {\n", regions[i]);
  absl::StrAppend(&out, regions.empty() ? "" : "})", tail);
  return values;
}

Value Writer::Constant(const AttrPtr& tensor) {
  if (tensor->numbers) return Value::Known(tensor->type, *tensor->numbers);
  const auto [entry, is_new] = id_of_saved_.try_emplace(tensor);
  if (is_new) entry->second = WriteConstant(tensor);
  return {.type = tensor->type, .id = entry->second};
}

absl::StatusOr<std::string> Writer::Finish(absl::Span<const Value> results) && {
  const std::string body = CloseRegion(results);
  TROUPE_RETURN_IF_ERROR(status_);
  std::vector<Type> types;
  for (const Value& result : results) types.push_back(result.type);
  return absl::StrCat(
      aliases_, "module @saved {\n\"vhlo.func_v1\"() ({\n", main_label_,
      constants_, body, "}) {function_type = #vhlo.type_v1<!vhlo.func_v1<(",
      VhloTypeList(main_args_), ") -> ", VhloTypeList(types),
      ">>, arg_attrs = #vhlo.array_v1<[]>, res_attrs = #vhlo.array_v1<[]>, "
      "sym_name = #vhlo.string_v1<\"main\">, "
      "sym_visibility = #vhlo.string_v1<\"public\">} : () -> ()\n}\n");
}

std::string Writer::TypeAlias(const Type& type) {
  const auto [entry, is_new] = alias_of_type_.try_emplace(VhloTypeText(type));
  if (is_new) {
    entry->second = absl::StrCat("!t", alias_of_type_.size());
    absl::StrAppend(&aliases_, entry->second, " = ", entry->first, "\n");
    Count(entry->first.size());
  }
  return entry->second;
}

int Writer::IdOf(const Value& value) {
  if (!value.known) return value.id;
  const auto [entry, is_new] =
      id_of_known_.try_emplace({TypeAlias(value.type), *value.known});
  if (is_new)
    entry->second = WriteConstant(Attr::Tensor(value.type, *value.known));
  return entry->second;
}

int Writer::WriteConstant(const AttrPtr& tensor) {
  open_.push_back(std::move(constants_));
  auto written = std::make_shared<Attr>(*tensor);
  if (IsBoolList(*tensor))
    written->type.shape = PartialShape({NumElements(tensor->type.dims())});
  Value value =
      WriteOne("constant_v1", {}, {{"value", written}}, written->type);
  if (value.type != tensor->type)
    value = WriteOne("reshape_v1", {value}, {}, tensor->type);
  constants_ = std::move(open_.back());
  open_.pop_back();
  return value.id;
}

void Writer::AppendAttr(const Attr& attr, std::string& out) {
  // Items may be shared, so a few bytes can stand for a vast text.
  if (bytes_ + out.size() > most_bytes_) Count(out.size());
  if (!status_.ok()) return;
  switch (attr.kind) {
    case Attr::kUnsupported:
      status_ = Unimplemented("the saved module uses ", attr.text,
                              ", which is not supported");
      break;
    case Attr::kScalar:
      out += attr.text;
      break;
    case Attr::kString:
      out += "#vhlo.string_v1<";
      AppendQuoted(attr.bytes, out);
      out += '>';
      break;
    case Attr::kTensor:
      out += "#vhlo.tensor_v1<dense<";
      AppendElements(attr, out);
      absl::StrAppend(&out, "> : tensor<", DimsText(attr.type),
                      attr.type.element->name, ">>");
      break;
    case Attr::kArray:
    case Attr::kDictionary: {
      const bool is_array = attr.kind == Attr::kArray;
      out += is_array ? "#vhlo.array_v1<[" : "#vhlo.dict_v1<{";
      for (size_t i = 0; i < attr.items.size(); ++i) {
        if (i > 0) out += is_array || i % 2 == 0 ? ", " : " = ";
        AppendAttr(*attr.items[i], out);
      }
      out += is_array ? "]>" : "}>";
    }
  }
}

void Writer::Count(size_t bytes) {
  bytes_ += bytes;
  if (bytes_ > most_bytes_) {
    status_.Update(ResourceExhausted("the saved module expands to more than ",
                                     most_bytes_, " bytes of text"));
  }
}

}  // namespace troupe::saved
