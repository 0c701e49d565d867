#include "runtime/graph/codec/carried_function.h"

#include "runtime/graph/codec/export.h"
#include "runtime/graph/codec/import.h"

namespace troupe {
namespace {

constexpr char kCarriedPrefix[] = "_body_of_";

}  // namespace

std::vector<std::string> ScalarFunctionsOf(const Node& node) {
  std::vector<std::string> names;
  if (node.schema == nullptr) return names;
  for (const AttrSchema& attr : node.schema->attrs) {
    if (attr.kind != AttrKind::kFunction) continue;
    for (const char* name : {"comparator", "computation", "reducer", "scatter",
                             "select", "update_computation"}) {
      if (attr.name == name && BuiltinOps().Find(node.op) == node.schema)
        names.push_back(attr.name);
    }
  }
  return names;
}

void CarryFunction(const Graph& body, const std::string& attr,
                   Attributes& attrs) {
  attrs.Set(kCarriedPrefix + attr,
            AttrValue::String(ExportNodes(body).SerializeAsString()));
}

absl::StatusOr<Graph> CarriedFunction(const Attributes& attrs,
                                      const std::string& attr) {
  pb::GraphDef def;
  if (attrs.Find(kCarriedPrefix + attr) == nullptr ||
      !def.ParseFromString(attrs.String(kCarriedPrefix + attr)))
    return FailedPrecondition("the function in '", attr,
                              "' runs only in a plan");
  Graph body;
  TROUPE_RETURN_IF_ERROR(ExtendGraph(def, body));
  return body;
}

}  // namespace troupe
