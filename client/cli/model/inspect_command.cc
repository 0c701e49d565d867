// `troupe inspect` and `troupe ops`: what a model needs, and what Troupe has.
#include <algorithm>
#include <iostream>

#include "absl/strings/str_split.h"
#include "client/cli/model/model_commands.h"
#include "client/cli/model/model_support.h"
#include "client/cli/output.h"
#include "runtime/executor/control_flow_kernels.h"
#include "runtime/graph/codec/import.h"
#include "runtime/graph/shapes/shape_inference.h"
#include "runtime/io/model/model.h"

namespace troupe {
namespace {

constexpr Json::ArrayIndex kMaxPrintedRows = 30;

constexpr char kOpTable[] =
#include "runtime/graph/op_table.inc"
    ;

// An unknown rank or dimension is null.
Json::Value Describe(const std::string& name, DType dtype,
                     const PartialShape& shape) {
  Json::Value json;
  json["name"] = name;
  json["dtype"] = DTypeName(dtype);
  json["shape"] = shape.has_rank() ? Json::arrayValue : Json::nullValue;
  for (int64_t dim : shape.dims())
    json["shape"].append(dim < 0 ? Json::Value() : Json::Value(dim));
  return json;
}

Json::Value Describe(const std::vector<SignatureTensor>& tensors) {
  Json::Value json = Json::arrayValue;
  for (const SignatureTensor& tensor : tensors)
    json.append(Describe(tensor.key, tensor.dtype, tensor.shape))["tensor"] =
        tensor.tensor;
  return json;
}

// Outputs and targets are the nodes that nothing uses.
void DescribeNodes(const Graph& graph, Json::Value& json) {
  ShapeInference shapes(graph, {.trust_hints = true});
  shapes.Update().IgnoreError();
  std::vector<bool> is_used(graph.size());
  for (const auto& node : graph.nodes()) {
    for (const Output& input : node->inputs) is_used[input.node->id] = true;
    for (const Node* source : node->control_inputs) is_used[source->id] = true;
  }
  json["nodes"] = graph.size();
  for (const auto& node : graph.nodes()) {
    const auto declared = [&] {
      return Describe(node->name, node->attrs.Type("dtype"),
                      node->attrs.Shape("shape"));
    };
    if (node->traits().placeholder) {
      json["inputs"].append(declared());
    } else if (node->traits().holds == Holds::kVariable) {
      json["variables"].append(declared());
    } else if (!is_used[node->id]) {
      if (node->output_types.empty()) json["targets"].append(node->name);
      for (Output output = {node.get()};
           output.index < std::ssize(node->output_types); ++output.index)
        json["outputs"].append(Describe(output.name(), output.type().dtype,
                                        shapes.ShapeOf(output)));
    }
  }
}

std::string TypeText(const Json::Value& tensor) {
  Shape dims;
  for (const Json::Value& dim : tensor["shape"])
    dims.push_back(dim.isNull() ? PartialShape::kUnknownDim : dim.asInt64());
  return tensor["dtype"].asString() + (tensor["shape"].isNull()
                                           ? " of any shape"
                                           : PartialShape(dims).ToString());
}

// Each item is a tensor or a name.
void PrintList(const std::string& title, const Json::Value& items,
               const std::string& indent = "") {
  if (items.empty()) return;
  std::cout << indent << title << " (" << items.size() << ")\n";
  std::vector<std::vector<std::string>> rows;
  for (Json::ArrayIndex i = 0; i < std::min(items.size(), kMaxPrintedRows);
       ++i) {
    const Json::Value& item = items[i];
    rows.push_back(
        {indent + "  " + (item.isString() ? item : item["name"]).asString()});
    if (item.isObject()) rows.back().push_back(TypeText(item));
  }
  PrintTable(rows);
  if (items.size() > kMaxPrintedRows)
    std::cout << indent << "  ... --json lists them all\n";
}

void Print(const Json::Value& json) {
  for (const std::string& name : json["signatures"].getMemberNames()) {
    std::cout << "signature " << name << "\n";
    for (const char* side : {"inputs", "outputs"})
      PrintList(side, json["signatures"][name][side], "  ");
    const std::string why = json["signatures"][name]["unsupported"].asString();
    std::cout << (why.empty() ? "  runs" : "  does not run: " + why) << "\n";
  }
  if (!json["loading"]["runs"].asBool()) {
    std::cout << "The model does not load: "
              << json["loading"]["unsupported"].asString() << ".\n";
  }
  if (json["signatures"].empty()) {
    for (const char* kind : {"inputs", "outputs", "targets"})
      PrintList(kind, json[kind]);
  }
  for (const char* kind : {"variables", "assets"}) PrintList(kind, json[kind]);
  PrintList("ops without a kernel", json["ops_without_kernel"]);
  std::string verdict = json["unsupported"].asString();
  if (verdict.empty()) {
    verdict = "Troupe has a kernel for every op";
  } else if (json["runs"].asBool()) {
    verdict = "Every signature runs. Outside them, " + verdict;
  }
  std::cout << json["nodes"].asInt() << " nodes. " << verdict << ".\n";
}

}  // namespace

absl::Status InspectModel(const CommonFlags& common, const ModelFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(Model model, ReadModel(flags.model, flags.tags,
                                                 IfVariablesLost::kReadGraph));
  Json::Value json;
  for (const char* list :
       {"inputs", "outputs", "targets", "variables", "assets"})
    json[list] = Json::arrayValue;
  Json::Value& signatures = json["signatures"] = Json::objectValue;
  for (const auto& [name, signature] : model.signatures) {
    signatures[name]["inputs"] = Describe(signature.inputs);
    signatures[name]["outputs"] = Describe(signature.outputs);
  }
  for (const Asset& asset : model.assets) json["assets"].append(asset.path);
  Graph graph;
  TROUPE_RETURN_IF_ERROR(
      Annotate(ExtendGraph(model.meta_graph.graph_def(), graph), flags.model));
  DescribeNodes(graph, json);
  TROUPE_RETURN_IF_ERROR(
      Annotate(DescribeSupport(flags, std::move(model), std::move(graph), json),
               flags.model));
  common.json ? PrintJson(json) : Print(json);
  return absl::OkStatus();
}

absl::Status ListOps(const CommonFlags& common) {
  Json::Value json;
  for (absl::string_view line :
       absl::StrSplit(kOpTable, '\n', absl::SkipEmpty())) {
    if (line[0] == '#') continue;
    json["signatures"][std::string(line.substr(0, line.find('(')))] =
        std::string(line);
    if (!common.json && line[0] != '_') std::cout << line << "\n";
  }
  for (const std::string& op : CpuKernels().OpNames())
    json["kernels"].append(op);
  if (common.json) PrintJson(json);
  return absl::OkStatus();
}

}  // namespace troupe
