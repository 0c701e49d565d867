// OpSchema::Parse. op_table.txt describes the notation.

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "runtime/graph/ops/op_schema.h"

namespace troupe {
namespace {

// Each holds of an op whatever its kernel and the order of its inputs.
constexpr absl::string_view kCustomTraits[] = {
    "stateful", "elementwise", "cost=product", "files=read", "files=write"};

// Keeps the first error and then reads as if the text had ended.
class SignatureParser {
 public:
  SignatureParser(absl::string_view text, bool is_builtin)
      : text_(text), is_builtin_(is_builtin), rest_(text) {}

  absl::StatusOr<OpSchema> Parse() {
    schema_.name = std::string(Word());
    ReadArgs(schema_.inputs);
    Expect("->");
    ReadArgs(schema_.outputs);
    if (Accept("[")) ReadList("]", [&] { ReadAttr(); });
    for (ArgSchema& arg : schema_.inputs) ResolveType(arg);
    for (ArgSchema& arg : schema_.outputs) ResolveType(arg);
    ReadTraits();
    TROUPE_RETURN_IF_ERROR(status_);
    return std::move(schema_);
  }

 private:
  void Fail(absl::string_view expected) {
    status_.Update(InvalidArgument("expected ", expected, " at column ",
                                   text_.size() - rest_.size() + 1,
                                   " of the op signature '", text_, "'"));
    rest_ = {};
  }

  bool Accept(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  void Expect(absl::string_view token) {
    if (!Accept(token)) Fail(absl::StrCat("'", token, "'"));
  }

  absl::string_view Take(size_t length) {
    const absl::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  absl::string_view Word() {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    size_t length = 0;
    while (length < rest_.size() &&
           (absl::ascii_isalnum(rest_[length]) ||
            absl::string_view("_.+-").find(rest_[length]) !=
                absl::string_view::npos)) {
      ++length;
    }
    if (length == 0) Fail("a name or a number");
    return Take(length);
  }

  int64_t Integer() {
    int64_t value = 0;
    if (!absl::SimpleAtoi(Word(), &value)) Fail("an integer");
    return value;
  }

  template <typename ReadItem>
  void ReadList(absl::string_view closer, const ReadItem& read_item) {
    if (Accept(closer)) return;
    do {
      read_item();
    } while (Accept(","));
    Expect(closer);
  }

  void ReadArgs(std::vector<ArgSchema>& args) {
    Expect("(");
    ReadList(")", [&] {
      ArgSchema& arg = args.emplace_back();
      arg.name = std::string(Word());
      Expect(":");
      arg.is_ref = Accept("ref ");
      arg.type_attr = std::string(Word());
      if (Accept("*"))
        arg.number_attr = std::exchange(arg.type_attr, std::string(Word()));
    });
  }

  // Attributes are declared last, so a type's word is understood only then.
  void ResolveType(ArgSchema& arg) {
    const AttrSchema* attr = schema_.FindAttr(arg.type_attr);
    if (attr != nullptr && attr->kind == AttrKind::kType) {
      if (attr->is_list) arg.type_list_attr = std::exchange(arg.type_attr, "");
    } else if (const std::optional<DType> dtype =
                   DTypeFromName(arg.type_attr)) {
      arg.dtype = *dtype;
      arg.type_attr.clear();
    } else {
      Fail(absl::StrCat("a type or a type attribute for '", arg.name, "'"));
    }
    if (!arg.number_attr.empty() &&
        schema_.FindAttr(arg.number_attr) == nullptr) {
      Fail(absl::StrCat("an attribute '", arg.number_attr, "'"));
    }
  }

  void ReadAttr() {
    AttrSchema& attr = schema_.attrs.emplace_back();
    attr.name = std::string(Word());
    Expect(":");
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    if (!ParseAttrType(Take(rest_.find_first_of(" ,]=>")), attr).ok())
      Fail("an attribute type");
    if (Accept(">=")) attr.minimum = Integer();
    if (!Accept("=")) return;
    AttrValue& value = attr.default_value.emplace(
        AttrValue{.kind = attr.kind, .is_list = attr.is_list});
    if (attr.is_list) {
      Expect("[");
      ReadList("]", [&] { ReadValue(value); });
    } else {
      ReadValue(value);
    }
  }

  void ReadTraits() {
    while (!(rest_ = absl::StripLeadingAsciiWhitespace(rest_)).empty()) {
      const absl::string_view word = rest_.substr(
          0, std::ranges::find_if(rest_, absl::ascii_isspace) - rest_.begin());
      if (!is_builtin_ && std::ranges::count(kCustomTraits, word) == 0)
        return Fail(absl::StrCat("the end, or one of ",
                                 absl::StrJoin(kCustomTraits, ", ")));
      if (word == "stateful") {
        schema_.is_stateful = true;
      } else if (!schema_.traits.Declare(word)) {
        return Fail("a trait");
      }
      if (schema_.traits.is_elementwise() && !HasInputsAndOneOutput())
        return Fail("inputs and one output for an elementwise op");
      rest_.remove_prefix(word.size());
    }
    // A custom op is known for a random one by its seeds.
    if (!is_builtin_ && schema_.is_stateful)
      schema_.traits.random = schema_.FindAttr("seed2") != nullptr;
  }

  bool HasInputsAndOneOutput() const {
    return !schema_.inputs.empty() && schema_.outputs.size() == 1 &&
           schema_.outputs[0].number_attr.empty() &&
           schema_.outputs[0].type_list_attr.empty();
  }

  void ReadValue(AttrValue& value) {
    if (value.kind == AttrKind::kInt) {
      value.ints.push_back(Integer());
    } else if (value.kind == AttrKind::kFloat) {
      if (!absl::SimpleAtof(Word(), &value.floats.emplace_back()))
        Fail("a number");
    } else if (value.kind == AttrKind::kBool) {
      bool flag = false;
      if (!absl::SimpleAtob(Word(), &flag)) Fail("true or false");
      value.ints.push_back(flag ? 1 : 0);
    } else if (value.kind == AttrKind::kType) {
      const absl::string_view name = Word();
      const std::optional<DType> dtype =
          name == "unknown" ? DType::kInvalid : DTypeFromName(name);
      if (!dtype) Fail("a type");
      value.ints.push_back(
          static_cast<int64_t>(dtype.value_or(DType::kInvalid)));
    } else if (value.kind == AttrKind::kString) {
      Expect("\"");
      if (!absl::CUnescape(Take(rest_.find('"')),
                           &value.strings.emplace_back()))
        Fail("valid escapes");
      Expect("\"");
    } else if (value.kind == AttrKind::kShape) {
      value.shapes.push_back(ReadShape());
    } else if (value.kind == AttrKind::kTensor && Accept("uint8")) {
      const Shape bytes = ReadShape().dims();
      value.tensors.push_back(
          Tensor::Vector(std::vector<uint8_t>(bytes.begin(), bytes.end())));
    } else {
      Fail("no default for an attribute of this type");
    }
  }

  PartialShape ReadShape() {
    if (Accept("?")) return {};
    Shape dims;
    Expect("[");
    ReadList("]", [&] { dims.push_back(Integer()); });
    return PartialShape(dims);
  }

  const absl::string_view text_;
  const bool is_builtin_;
  absl::string_view rest_;
  OpSchema schema_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<OpSchema> OpSchema::Parse(absl::string_view signature) {
  return SignatureParser(signature, /*is_builtin=*/false).Parse();
}

absl::StatusOr<OpSchema> OpSchema::ParseBuiltin(absl::string_view signature) {
  return SignatureParser(signature, /*is_builtin=*/true).Parse();
}

}  // namespace troupe
