#include "runtime/messaging/wire_format.h"

#include <cstring>
#include <type_traits>

#include "runtime/core/variant.h"
#include "runtime/device/string_memory.h"

namespace troupe {
namespace {

constexpr int kMaxVariantDepth = 64;

struct Header {
  Endpoint source;
  Endpoint destination;
  uint64_t plan;
  uint64_t handle;
  uint64_t step;
  int64_t timeout_ns;
  Endpoint client;
  uint32_t feed_class;
  uint32_t link_epoch;
  WorkerRange workers;
  uint64_t fan_out;
  uint32_t parcels;
  Message::Kind kind;
  uint8_t flags;
  uint16_t code;
};
static_assert(std::has_unique_object_representations_v<Header>);

// Turns a message into the news that it could not be carried.
void ReplaceByError(Message& message, const absl::Status& error) {
  message.parcels.clear();
  message.body.Reset();
  message.status = error;
  if (message.kind == Message::Kind::kTensors)
    message.kind = Message::Kind::kAbort;
}

absl::Status Damaged() {
  return DataLoss("a message from another process is damaged");
}

// Strings travel as bytes: each one's length, then the string.
absl::StatusOr<Tensor> PackStrings(const Tensor& strings) {
  size_t size = 0;
  for (const std::string& text : strings.flat<std::string>())
    size += sizeof(uint64_t) + text.size();
  TROUPE_ASSIGN_OR_RETURN(
      Tensor packed,
      Tensor::Allocate(DType::kUint8, {static_cast<int64_t>(size)}));
  char* next = packed.raw();
  for (const std::string& text : strings.flat<std::string>()) {
    const uint64_t length = text.size();
    std::memcpy(next, &length, sizeof(length));
    next = std::copy(text.begin(), text.end(), next + sizeof(length));
  }
  return packed;
}

absl::Status UnpackStrings(const Tensor& packed, Tensor& strings) {
  absl::string_view rest(packed.raw(), packed.bytes());
  for (int64_t i = 0; i < strings.size(); ++i) {
    uint64_t length = 0;
    if (rest.size() < sizeof(length)) return Damaged();
    std::memcpy(&length, rest.data(), sizeof(length));
    rest.remove_prefix(sizeof(length));
    if (rest.size() < length) return Damaged();
    TROUPE_RETURN_IF_ERROR(SetString(strings, i, {rest.substr(0, length)}));
    rest.remove_prefix(length);
  }
  return absl::OkStatus();
}

class Writer {
 public:
  Writer(int64_t inline_bytes, std::string& head)
      : inline_bytes_(inline_bytes), head_(head) {}

  absl::Status Write(const Message& message) {
    Put(Header{message.source, message.destination, message.plan,
               message.handle, message.step, message.timeout_ns, message.client,
               message.feed_class, message.link_epoch, message.workers,
               message.fan_out, static_cast<uint32_t>(message.parcels.size()),
               message.kind, message.flags,
               static_cast<uint16_t>(message.status.code())});
    if (!message.status.ok()) {
      Put<uint64_t>(message.status.message().size());
      head_.append(message.status.message().data(),
                   message.status.message().size());
    }
    for (const Parcel& parcel : message.parcels) {
      Put(parcel.edge);
      Put(parcel.iteration);
      TROUPE_RETURN_IF_ERROR(PutTensor(parcel.tensor, 0));
    }
    return PutTensor(message.body, 0);
  }

  std::vector<Tensor> TakeBulk() { return std::move(bulk_); }

 private:
  template <typename T>
  void Put(const T& value) {
    head_.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }

  void PutDims(const Shape& dims) {
    Put(static_cast<uint8_t>(dims.size()));
    for (int64_t dim : dims) Put(dim);
  }

  absl::Status PutTensor(const Tensor& tensor, int depth) {
    Put(static_cast<uint8_t>(tensor.has_value() ? tensor.dtype()
                                                : DType::kInvalid));
    if (!tensor.has_value()) return absl::OkStatus();
    if (tensor.dtype() == DType::kResource) {
      return InvalidArgument(
          "a resource handle cannot leave its worker's process; read the "
          "variable and use its value");
    }
    PutDims(tensor.shape());
    if (tensor.dtype() == DType::kString) {
      TROUPE_ASSIGN_OR_RETURN(const Tensor packed, PackStrings(tensor));
      return PutTensor(packed, depth);
    }
    if (tensor.dtype() == DType::kVariant) {
      for (const VariantPtr& variant : tensor.flat<VariantPtr>())
        TROUPE_RETURN_IF_ERROR(PutVariant(variant.get(), depth + 1));
      return absl::OkStatus();
    }
    const bool is_bulk = static_cast<int64_t>(tensor.bytes()) > inline_bytes_;
    Put<uint8_t>(is_bulk ? 1 : 0);
    if (is_bulk) {
      bulk_.push_back(tensor);
    } else {
      head_.append(tensor.raw(), tensor.bytes());
    }
    return absl::OkStatus();
  }

  absl::Status PutVariant(const Variant* variant, int depth) {
    if (depth > kMaxVariantDepth)
      return InvalidArgument("lists are nested more than ", kMaxVariantDepth,
                             " deep");
    Put<uint8_t>(variant != nullptr ? 1 : 0);
    if (variant == nullptr) return absl::OkStatus();
    Put(static_cast<uint8_t>(variant->kind));
    Put<uint8_t>(variant->present ? 1 : 0);
    Put(static_cast<uint8_t>(variant->element_dtype));
    Put<uint8_t>(variant->element_shape.has_rank() ? 1 : 0);
    PutDims(variant->element_shape.dims());
    Put(variant->max_items);
    Put<uint64_t>(variant->items.size());
    for (const Tensor& item : variant->items)
      TROUPE_RETURN_IF_ERROR(PutTensor(item, depth));
    if (variant->kind <= Variant::Kind::kOptional) return absl::OkStatus();
    Put<uint64_t>(variant->layout.size());
    for (const Tensor& part : variant->layout)
      TROUPE_RETURN_IF_ERROR(PutTensor(part, depth));
    return absl::OkStatus();
  }

  const int64_t inline_bytes_;
  std::string& head_;
  std::vector<Tensor> bulk_;
};

}  // namespace

// After an error, reads give zeros and loops end.
class IncomingMessage::Reader {
 public:
  Reader(absl::string_view head, IncomingMessage& incoming)
      : rest_(head), incoming_(incoming) {}

  template <typename T>
  T Get() {
    T value{};
    const absl::string_view bytes = Take(sizeof(T));
    if (status_.ok()) std::memcpy(&value, bytes.data(), sizeof(T));
    return value;
  }

  absl::Status ReadRest(const Header& header) {
    Message& message = incoming_.message_;
    allocator_ = &incoming_.sink_->allocator();
    if (header.code != 0)
      message.status = {static_cast<absl::StatusCode>(header.code),
                        Take(Get<uint64_t>())};
    for (uint32_t i = 0; i < header.parcels && status_.ok(); ++i) {
      Parcel& parcel = message.parcels.emplace_back();
      parcel.edge = Get<uint32_t>();
      parcel.iteration = Get<uint64_t>();
      parcel.tensor = GetTensor(0);
    }
    // A request or a reply does not count against a device's memory.
    allocator_ = nullptr;
    message.body = GetTensor(0);
    if (message.body.has_value() && message.body.dtype() != DType::kUint8)
      status_.Update(Damaged());
    return status_;
  }

 private:
  absl::string_view Take(uint64_t size) {
    if (size > rest_.size()) status_.Update(Damaged());
    if (!status_.ok()) return {};
    const absl::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  bool GetFlag() { return Get<uint8_t>() != 0; }

  Shape GetDims() {
    Shape dims(Get<uint8_t>());
    for (int64_t& dim : dims) dim = Get<int64_t>();
    return dims;
  }

  Tensor GetTensor(int depth) {
    const auto dtype = static_cast<DType>(Get<uint8_t>());
    if (dtype == DType::kInvalid) return {};
    const Shape dims = GetDims();
    if (dtype == DType::kResource || depth > kMaxVariantDepth + 1)
      status_.Update(Damaged());
    if (!status_.ok()) return {};
    absl::StatusOr<Tensor> made = allocator_ != nullptr
                                      ? allocator_->Allocate(dtype, dims)
                                      : Tensor::Allocate(dtype, dims);
    status_ = made.status();
    if (!made.ok()) return {};
    Tensor tensor = *std::move(made);
    if (dtype == DType::kString) {
      Tensor packed = GetTensor(depth + 1);
      if (!packed.has_value() || packed.dtype() != DType::kUint8)
        status_.Update(Damaged());
      incoming_.packed_strings_.emplace_back(std::move(packed), tensor);
    } else if (dtype == DType::kVariant) {
      for (int64_t i = 0; i < tensor.size() && status_.ok(); ++i)
        tensor.data<VariantPtr>()[i] = GetVariant(depth + 1);
    } else if (GetFlag()) {
      if (tensor.size() == 0) status_.Update(Damaged());
      incoming_.bulk_.push_back(tensor);
    } else {
      const absl::string_view bytes = Take(tensor.bytes());
      std::copy(bytes.begin(), bytes.end(), tensor.raw());
    }
    return tensor;
  }

  VariantPtr GetVariant(int depth) {
    if (!GetFlag()) return nullptr;
    auto variant = std::make_shared<Variant>();
    variant->kind = static_cast<Variant::Kind>(Get<uint8_t>());
    variant->present = GetFlag();
    variant->element_dtype = static_cast<DType>(Get<uint8_t>());
    const bool has_rank = GetFlag();
    Shape dims = GetDims();
    if (has_rank) variant->element_shape = PartialShape(std::move(dims));
    variant->max_items = Get<int64_t>();
    for (auto left = Get<uint64_t>(); left > 0 && status_.ok(); --left)
      variant->items.push_back(GetTensor(depth));
    if (variant->kind <= Variant::Kind::kOptional) return variant;
    for (auto left = Get<uint64_t>(); left > 0 && status_.ok(); --left) {
      const Tensor& part = variant->layout.emplace_back(GetTensor(depth));
      if (!part.has_value() || CanOwnObjects(part.dtype()))
        status_.Update(Damaged());
    }
    return variant;
  }

  absl::string_view rest_;
  IncomingMessage& incoming_;
  Allocator* allocator_ = nullptr;
  absl::Status status_;
};

std::vector<Tensor> EncodeMessage(const Message& message, int64_t inline_bytes,
                                  std::string& head) {
  const size_t start = head.size();
  Writer writer(inline_bytes, head);
  const absl::Status status = writer.Write(message);
  if (status.ok()) return writer.TakeBulk();
  head.resize(start);
  Message error = message;
  ReplaceByError(error, status);
  return EncodeMessage(error, inline_bytes, head);
}

std::optional<IncomingMessage> IncomingMessage::Decode(absl::string_view head,
                                                       const Router& router) {
  IncomingMessage incoming;
  Reader reader(head, incoming);
  const auto header = reader.Get<Header>();
  incoming.sink_ = router.FindSink(header.destination);
  if (incoming.sink_ == nullptr || header.kind > Message::Kind::kReply)
    return std::nullopt;
  incoming.message_ = {header.kind,        header.flags,     header.source,
                       header.destination, header.plan,      header.handle,
                       header.step,        header.timeout_ns};
  incoming.message_.client = header.client;
  incoming.message_.feed_class = header.feed_class;
  incoming.message_.link_epoch = header.link_epoch;
  incoming.message_.workers = header.workers;
  incoming.message_.fan_out = static_cast<uint32_t>(header.fan_out);
  if (const absl::Status status = reader.ReadRest(header); !status.ok()) {
    ReplaceByError(incoming.message_, status);
    incoming.bulk_.clear();
    incoming.packed_strings_.clear();
  }
  return incoming;
}

void IncomingMessage::Deliver() && {
  for (auto& [packed, strings] : packed_strings_) {
    if (const absl::Status status = UnpackStrings(packed, strings);
        !status.ok())
      ReplaceByError(message_, status);
  }
  // The receiver must be the tensors' sole owner, to overwrite them.
  packed_strings_.clear();
  bulk_.clear();
  sink_->Deliver(std::move(message_));
}

}  // namespace troupe
