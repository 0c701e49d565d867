// Attributes and nodes to and from their protobuf forms.
#ifndef TROUPE_RUNTIME_GRAPH_CODEC_ATTR_PROTO_H_
#define TROUPE_RUNTIME_GRAPH_CODEC_ATTR_PROTO_H_

#include "proto/graph.pb.h"
#include "runtime/graph/graph.h"

namespace troupe {

using AttrMapProto = google::protobuf::Map<std::string, pb::AttrValue>;

// A tensor of a type that Troupe cannot hold decodes as an opaque value.
absl::StatusOr<AttrValue> DecodeAttr(const pb::AttrValue& proto);
void EncodeAttr(const AttrValue& value, pb::AttrValue& proto);

absl::StatusOr<Attributes> DecodeAttrs(const AttrMapProto& protos);
void EncodeAttrs(const Attributes& attrs, AttrMapProto& protos);

// All but the node's inputs, whose names only the caller can resolve.
absl::StatusOr<NodeSpec> DecodeNode(const pb::NodeDef& def);
void EncodeNode(const Node& node, pb::NodeDef& def);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_CODEC_ATTR_PROTO_H_
