#include "client/c/status.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/message_lite.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "absl/strings/cord.h"

namespace troupe::c {
namespace {

// Returns the buffer's new bytes, or null if there is no memory for them.
void* AllocateBytes(size_t length, TF_Buffer& buffer) {
  void* bytes = std::malloc(length + 1);  // Not null for a length of 0.
  if (bytes != nullptr)
    buffer = {bytes, length, [](void* data, size_t) { std::free(data); }};
  return bytes;
}

}  // namespace

absl::Status Parse(absl::string_view bytes, const char* what,
                   google::protobuf::MessageLite& message) {
  if (bytes.size() > INT_MAX ||
      !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    return InvalidArgument("the bytes given are not a serialized ", what);
  return absl::OkStatus();
}

absl::Status Parse(const TF_Buffer* buffer, const char* what,
                   google::protobuf::MessageLite& message) {
  if (buffer == nullptr)
    return InvalidArgument("the buffer of the ", what, " is null");
  return Parse(Bytes(buffer->data, buffer->length), what, message);
}

absl::Status CheckEmpty(const TF_Buffer* buffer) {
  if (buffer != nullptr && buffer->data == nullptr) return absl::OkStatus();
  return InvalidArgument(
      "the buffer to be filled must be empty; make one with TF_NewBuffer");
}

absl::Status Serialize(const google::protobuf::MessageLite& message,
                       TF_Buffer* buffer) {
  TROUPE_RETURN_IF_ERROR(CheckEmpty(buffer));
  const size_t length = message.ByteSizeLong();
  void* bytes = length <= INT_MAX ? AllocateBytes(length, *buffer) : nullptr;
  if (bytes == nullptr)
    return ResourceExhausted("cannot serialize a message of ", length,
                             " bytes");
  google::protobuf::io::ArrayOutputStream array(bytes,
                                                static_cast<int>(length));
  google::protobuf::io::CodedOutputStream stream(&array);
  stream.SetSerializationDeterministic(true);
  message.SerializeWithCachedSizes(&stream);
  return absl::OkStatus();
}

absl::StatusOr<TF_Buffer*> NewBuffer(
    const google::protobuf::MessageLite& message) {
  TF_Buffer buffer = {};
  TROUPE_RETURN_IF_ERROR(Serialize(message, &buffer));
  return new TF_Buffer(buffer);
}

std::nullptr_t Refuse(const char* reason, TF_Status* status,
                      const char* function) {
  const absl::Status refusal =
      Unimplemented(function, " is not supported: ", reason);
  if (status != nullptr) {
    Report(refusal, status);
  } else {
    std::fprintf(stderr, "%s\n", std::string(refusal.message()).c_str());
  }
  return nullptr;
}

extern "C" {

const char* TF_Version() { return "2.19.0"; }

TF_Status* TF_NewStatus() { return new TF_Status; }

void TF_DeleteStatus(TF_Status* status) { delete status; }

void TF_SetStatus(TF_Status* status, TF_Code code, const char* message) {
  status->value = absl::Status(static_cast<absl::StatusCode>(code),
                               absl::NullSafeStringView(message));
}

void TF_SetStatusFromIOError(TF_Status* status, int error_number,
                             const char* context) {
  status->value = absl::ErrnoToStatus(error_number, context);
}

TF_Code TF_GetCode(const TF_Status* status) {
  return static_cast<TF_Code>(status->value.code());
}

const char* TF_Message(const TF_Status* status) {
  if (status->message != status->value.message())
    status->message = std::string(status->value.message());
  return status->message.c_str();
}

void TF_SetPayload(TF_Status* status, const char* key, const char* value) {
  status->value.SetPayload(key, absl::Cord(value));
}

void TF_ForEachPayload(const TF_Status* status, TF_PayloadVisitor visitor,
                       void* capture) {
  status->value.ForEachPayload(
      [&](absl::string_view key, const absl::Cord& value) {
        visitor(std::string(key).c_str(), std::string(value).c_str(), capture);
      });
}

TF_Buffer* TF_NewBuffer() { return new TF_Buffer{}; }

TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t length) {
  TF_Buffer buffer;
  void* copy = AllocateBytes(length, buffer);
  if (copy == nullptr) return nullptr;
  if (length > 0) std::memcpy(copy, bytes, length);
  return new TF_Buffer(buffer);
}

void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer != nullptr && buffer->data_deallocator != nullptr)
    buffer->data_deallocator(const_cast<void*>(buffer->data), buffer->length);
  delete buffer;
}

TF_Buffer TF_GetBuffer(TF_Buffer* buffer) { return *buffer; }

}  // extern "C"
}  // namespace troupe::c
