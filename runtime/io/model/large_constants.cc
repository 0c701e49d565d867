#include "runtime/io/model/large_constants.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <limits>
#include <optional>

#include "absl/strings/match.h"
#include "proto/graph.pb.h"
#include "runtime/core/status.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/state_kind.h"

namespace troupe {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using WireFormat = google::protobuf::internal::WireFormatLite;

// The master and the client each hold a few copies of what stays in a graph.
constexpr int64_t kLeastMessageBytes = 8 << 20;
// Passes look into smaller ones, which may be shapes or axes.
constexpr int64_t kLeastConstantBytes = 4 << 10;
constexpr int kDeepestField = 16;

// Gives what takes the place of a field's bytes, or nothing to keep them.
using FieldRewrite = absl::FunctionRef<std::optional<MessagePieces>(
    const FieldDescriptor&, const FileRange& value)>;

// A serialized message with its length-delimited fields rewritten. From where
// it is malformed or has a group on it is kept, for its parser to judge. A read
// that fails goes into `status`.
MessagePieces RewriteFields(const FileRange& bytes, const Descriptor& type,
                            FieldRewrite rewrite, absl::Status& status) {
  constexpr int kMostHeadBytes = 20;  // Of a tag, and a number or a length.
  FileWindow window(bytes);
  MessagePieces result;
  const auto keep = [&](int64_t begin, int64_t end) {
    absl::StatusOr<std::string> kept = bytes.Part(begin, end).Text();
    status.Update(kept.status());
    if (kept.ok()) result.Add(*std::move(kept));
  };
  int64_t done = 0;
  for (int64_t start = 0, end = 0; status.ok(); start = end) {
    const absl::StatusOr<absl::string_view> head =
        window.At(start, kMostHeadBytes);
    status.Update(head.status());
    if (!head.ok()) break;
    google::protobuf::io::CodedInputStream input(
        reinterpret_cast<const uint8_t*>(head->data()),
        static_cast<int>(head->size()));
    const uint32_t tag = input.ReadTag();
    if (WireFormat::GetTagWireType(tag) !=
        WireFormat::WIRETYPE_LENGTH_DELIMITED) {
      if (tag == 0 || !WireFormat::SkipField(&input, tag)) break;
      end = start + input.CurrentPosition();
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length)) break;
    end = start + input.CurrentPosition() + length;
    if (end > bytes.size()) break;
    const FieldDescriptor* field =
        type.FindFieldByNumber(WireFormat::GetTagFieldNumber(tag));
    if (field == nullptr) continue;
    std::optional<MessagePieces> value =
        rewrite(*field, bytes.Part(end - length, end));
    if (!value) continue;
    keep(done, start);
    result.AddField(field->number(), *std::move(value));
    done = end;
  }
  keep(done, bytes.size());
  return result;
}

// `pieces` must have no tensors.
std::string Joined(const MessagePieces& pieces) {
  std::string bytes;
  pieces
      .ForEachPiece([&](absl::string_view piece) {
        bytes.append(piece.data(), piece.size());
        return absl::OkStatus();
      })
      .IgnoreError();
  return bytes;
}

class ConstantRemover {
 public:
  ConstantRemover(SetAside which, LargeConstants& constants)
      : which_(which), constants_(constants) {}

  // Of reading the bytes.
  const absl::Status& status() const { return status_; }

  MessagePieces Without(const FileRange& bytes, const Descriptor& type,
                        int depth) {
    const bool is_function = &type == pb::FunctionDef::descriptor();
    return RewriteFields(
        bytes, type,
        [&](const FieldDescriptor& field,
            const FileRange& value) -> std::optional<MessagePieces> {
          const Descriptor* inner = field.message_type();
          if (inner == nullptr || value.size() < kLeastConstantBytes ||
              depth == kDeepestField ||
              (is_function && which_ == SetAside::kOfGraph))
            return std::nullopt;
          if (inner != pb::NodeDef::descriptor())
            return Without(value, *inner, depth + 1);
          return WithoutValue(value, is_function ? "function/" : "graph/");
        },
        status_);
  }

 private:
  // What was found of the tensors in one node.
  struct Found {
    int tensors = 0;
    int fields_of_elements = 0;
    int field = 0;  // The number of the last of those, and its bytes.
    FileRange elements;
  };

  // These three fields have the elements as they are in memory.
  static bool HoldsElementsOf(int field, DType dtype) {
    return field == pb::TensorProto::kTensorContentFieldNumber ||
           (field == pb::TensorProto::kFloatValFieldNumber &&
            dtype == DType::kFloat) ||
           (field == pb::TensorProto::kDoubleValFieldNumber &&
            dtype == DType::kDouble);
  }

  // Empties the large fields of a node's tensors.
  MessagePieces Hollowed(const FileRange& bytes, const Descriptor& type,
                         int depth, Found& found) {
    const bool is_tensor = &type == pb::TensorProto::descriptor();
    found.tensors += is_tensor ? 1 : 0;
    return RewriteFields(
        bytes, type,
        [&](const FieldDescriptor& field,
            const FileRange& value) -> std::optional<MessagePieces> {
          if (field.message_type() != nullptr && depth < kDeepestField)
            return Hollowed(value, *field.message_type(), depth + 1, found);
          if (!is_tensor || ++found.fields_of_elements > 1) return std::nullopt;
          found.field = field.number();
          found.elements = value;
          return MessagePieces();
        },
        status_);
  }

  std::optional<MessagePieces> WithoutValue(const FileRange& bytes,
                                            const char* scope) {
    Found found;
    pb::NodeDef node;
    if (!node.ParseFromString(
            Joined(Hollowed(bytes, *pb::NodeDef::descriptor(), 0, found))) ||
        node.op() != "Const" || found.tensors != 1 ||
        found.fields_of_elements != 1 ||
        found.elements.size() < kLeastConstantBytes)
      return std::nullopt;
    auto& attrs = *node.mutable_attr();
    const pb::TensorProto value = attrs["value"].tensor();
    const DType dtype = DecodeType(value.dtype());
    const PartialShape shape =
        DecodeShape(value.tensor_shape()).value_or(PartialShape());
    const auto size = static_cast<int64_t>(ElementSize(dtype));
    if (!IsPlain(dtype) || dtype == DType::kBool ||
        attrs["dtype"].type() != value.dtype() || !shape.IsFullyKnown() ||
        !HoldsElementsOf(found.field, dtype) || value.float_val_size() > 0 ||
        value.double_val_size() > 0 ||
        NumElements({NumElements(shape.dims()), size}) != found.elements.size())
      return std::nullopt;

    // Names are unique within a graph, but not among functions or meta graphs.
    const std::string key =
        absl::StrCat(scope, constants_.size(), "/", node.name());
    constants_[key] = TensorSource::InFile(found.elements, dtype, shape.dims());
    node.set_op(kLargeConstOp);
    attrs.erase("value");
    *attrs["shape"].mutable_shape() = value.tensor_shape();
    attrs["shared_name"].set_s(key);
    return MessagePieces(node.SerializeAsString());
  }

  const SetAside which_;
  LargeConstants& constants_;
  absl::Status status_;
};

// With each map in order, so that equal models are written as equal files.
std::string OrderedBytes(const google::protobuf::Message& message) {
  std::string bytes;
  google::protobuf::io::StringOutputStream sink(&bytes);
  google::protobuf::io::CodedOutputStream stream(&sink);
  stream.SetSerializationDeterministic(true);
  message.SerializeToCodedStream(&stream);
  stream.Trim();
  return bytes;
}

// A Const node with `value`, and otherwise as the `_LargeConst` `node`.
absl::StatusOr<MessagePieces> AsConst(pb::NodeDef node,
                                      const TensorSource& value) {
  node.set_op("Const");
  for (const char* name : {"shape", "shared_name", kConstantDevicesAttr})
    node.mutable_attr()->erase(name);

  TROUPE_ASSIGN_OR_RETURN(MessagePieces tensor, MessagePieces::OfTensor(value));
  MessagePieces attr;
  attr.AddField(pb::AttrValue::kTensorFieldNumber, std::move(tensor));
  MessagePieces entry;  // A map's key is field 1, and its value field 2.
  entry.AddField(1, MessagePieces("value"));
  entry.AddField(2, std::move(attr));
  MessagePieces whole(OrderedBytes(node));
  whole.AddField(pb::NodeDef::kAttrFieldNumber, std::move(entry));
  return whole;
}

// `bytes` must be in memory, so that reading them cannot fail.
MessagePieces PutConstantsBack(const FileRange& bytes, const Descriptor& type,
                               const LargeConstants& constants,
                               absl::Status& status) {
  return RewriteFields(
      bytes, type,
      [&](const FieldDescriptor& field,
          const FileRange& value) -> std::optional<MessagePieces> {
        const Descriptor* inner = field.message_type();
        if (inner == nullptr) return std::nullopt;
        const Tensor stored = value.Read().value();
        if (!absl::StrContains({stored.raw(), stored.bytes()}, kLargeConstOp))
          return std::nullopt;
        if (inner != pb::NodeDef::descriptor())
          return PutConstantsBack(value, *inner, constants, status);
        pb::NodeDef node;
        if (!node.ParseFromArray(stored.raw(),
                                 static_cast<int>(value.size())) ||
            node.op() != kLargeConstOp)
          return std::nullopt;
        const auto found =
            constants.find((*node.mutable_attr())["shared_name"].s());
        absl::StatusOr<MessagePieces> whole =
            found != constants.end()
                ? AsConst(node, found->second)
                : FailedPrecondition("the constant '", node.name(),
                                     "' has no value on its worker");
        status.Update(whole.status());
        return std::move(whole).value_or(MessagePieces());
      },
      status);
}

}  // namespace

absl::StatusOr<bool> ParseSettingAside(const FileRange& bytes, SetAside which,
                                       google::protobuf::Message& message,
                                       LargeConstants& constants) {
  if (bytes.size() > std::numeric_limits<int>::max()) return false;
  if (which == SetAside::kNone || bytes.size() < kLeastMessageBytes) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor all, bytes.Read());
    return message.ParseFromArray(all.raw(), static_cast<int>(all.bytes()));
  }
  ConstantRemover remover(which, constants);
  const std::string rest =
      Joined(remover.Without(bytes, *message.GetDescriptor(), 0));
  TROUPE_RETURN_IF_ERROR(remover.status());
  return message.ParseFromString(rest);
}

absl::StatusOr<MessagePieces> MessagePieces::WithConstants(
    const google::protobuf::Message& message, const LargeConstants& constants) {
  constexpr int64_t kMostBytes = std::numeric_limits<int>::max();
  auto size = static_cast<int64_t>(message.ByteSizeLong());
  if (size <= kMostBytes) {
    if (constants.empty()) return MessagePieces(OrderedBytes(message));
    absl::Status status;
    const std::string bytes = OrderedBytes(message);
    MessagePieces pieces = PutConstantsBack(
        FileRange(bytes), *message.GetDescriptor(), constants, status);
    TROUPE_RETURN_IF_ERROR(status);
    size = pieces.size();
    if (size <= kMostBytes) return pieces;
  }
  return ResourceExhausted("a ", message.GetDescriptor()->name(),
                           " may be at most 2 GiB, and this would be ", size,
                           " bytes");
}

absl::StatusOr<MessagePieces> MessagePieces::OfTensor(
    const TensorSource& tensor) {
  pb::TensorProto proto;
  if (!IsPlain(tensor.dtype) || tensor.size() == 0) {
    TROUPE_ASSIGN_OR_RETURN(const Tensor whole, tensor.ReadAll());
    TROUPE_RETURN_IF_ERROR(EncodeTensor(whole, proto));
    return MessagePieces(proto.SerializeAsString());
  }
  proto.set_dtype(EncodeType(tensor.dtype));
  EncodeShape(PartialShape(tensor.shape), *proto.mutable_tensor_shape());
  MessagePieces content;
  content.pieces_.emplace_back("", tensor);
  content.size_ = tensor.bytes;
  MessagePieces pieces(proto.SerializeAsString());
  pieces.AddField(pb::TensorProto::kTensorContentFieldNumber,
                  std::move(content));
  return pieces;
}

void MessagePieces::Add(std::string bytes) {
  size_ += std::ssize(bytes);
  pieces_.emplace_back(std::move(bytes), TensorSource());
}

void MessagePieces::AddField(int number, MessagePieces value) {
  using google::protobuf::io::CodedOutputStream;
  uint8_t head[20];
  uint8_t* end = CodedOutputStream::WriteTagToArray(
      WireFormat::MakeTag(number, WireFormat::WIRETYPE_LENGTH_DELIMITED), head);
  end = CodedOutputStream::WriteVarint64ToArray(value.size_, end);
  Add(std::string(head, end));
  size_ += value.size_;
  for (auto& piece : value.pieces_) pieces_.push_back(std::move(piece));
}

absl::Status MessagePieces::ForEachPiece(
    absl::FunctionRef<absl::Status(absl::string_view)> use) const {
  for (const auto& [bytes, elements] : pieces_) {
    TROUPE_RETURN_IF_ERROR(use(bytes));
    if (!elements.read) continue;
    TROUPE_RETURN_IF_ERROR(elements.ForEachPiece([&](const Tensor& piece) {
      return use({piece.raw(), piece.bytes()});
    }));
  }
  return absl::OkStatus();
}

}  // namespace troupe
