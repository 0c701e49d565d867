#include "tests/support/graph_text.h"

#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "partition/rewrite/node_builder.h"
#include "runtime/graph/codec/export.h"
#include "runtime/graph/tensor_name.h"

namespace troupe {
namespace {

Tensor ParseScalar(const std::string& text) {
  if (text == "true" || text == "false") return Tensor::Scalar(text == "true");
  return text.back() == 'i' ? Tensor::Scalar(std::stoi(text))
                            : Tensor::Scalar(std::stof(text));
}

void ParseAttribute(const std::string& name, const std::string& text,
                    NodeSpec& spec) {
  const OpSchema* schema = BuiltinOps().Find(spec.op);
  const AttrSchema* declared =
      schema != nullptr ? schema->FindAttr(name) : nullptr;
  if (name == "_class")
    return spec.attrs.Set(name, AttrValue::Strings({"loc:@" + text}));
  if (name == "value") {
    spec.attrs = ConstAttributes(ParseScalar(text));
    return;
  }
  // The signature's notation reads every other kind of value.
  const AttrKind kind =
      declared != nullptr ? declared->kind : AttrKind::kString;
  const std::string value = kind == AttrKind::kString ? '"' + text + '"' : text;
  const std::string type =
      AttrTypeName(kind, declared != nullptr && declared->is_list);
  spec.attrs.Set(name,
                 OpSchema::Parse("Op() -> () [a: " + type + " = " + value + "]")
                     ->attrs[0]
                     .default_value.value());
}

}  // namespace

Graph ParseGraph(const std::string& text) {
  Graph graph;
  std::vector<std::pair<std::string, std::string>> back_edges;
  for (absl::string_view line :
       absl::StrSplit(text, absl::ByAnyChar("\n;"), absl::SkipWhitespace())) {
    const std::vector<std::string> parts =
        absl::StrSplit(line, absl::ByAnyChar("()"));
    const std::vector<std::string> head =
        absl::StrSplit(parts.at(0), absl::ByAnyChar(" ="), absl::SkipEmpty());
    NodeSpec spec = {.name = head.at(0), .op = head.at(1)};
    for (absl::string_view input : absl::StrSplit(
             parts.at(1), absl::ByAnyChar(", "), absl::SkipEmpty())) {
      const TensorName name = TensorName::Parse(input);
      Node* source = graph.Find(name.node);
      if (source == nullptr) {
        back_edges.emplace_back(spec.name, name.node);
        spec.inputs.push_back(spec.inputs.at(0));
      } else if (name.index == TensorName::kControl) {
        spec.control_inputs.push_back(source);
      } else {
        spec.inputs.push_back(OutputOf(source, name.index).value());
      }
    }
    for (absl::string_view word :
         absl::StrSplit(parts.at(2), ' ', absl::SkipEmpty())) {
      const std::pair<std::string, std::string> attribute =
          absl::StrSplit(word, '=');
      if (word[0] == '@') {
        spec.device = std::string(word.substr(1));
      } else {
        ParseAttribute(attribute.first, attribute.second, spec);
      }
    }
    static_cast<void>(graph.AddNode(std::move(spec)).value());
  }
  for (const auto& [merge, source] : back_edges)
    graph.Find(merge)->inputs.back() = {graph.Find(source), 0};
  return graph;
}

std::string GraphBytes(const std::string& text) {
  return ExportGraphDef(ParseGraph(text)).SerializeAsString();
}

}  // namespace troupe
