#include "runtime/data/records/byte_stream.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr size_t kReadBytes = 32 << 10;
constexpr size_t kSurveyBytes = 256 << 10;
constexpr size_t kMostReadBytes = 256 << 20;  // zlib counts in 32 bits.
constexpr size_t kZlibWindowBytes = 32 << 10;

// What zlib adds to `data_type` between two blocks, and after the last.
constexpr int kAtBlockEnd = 128;
constexpr int kInLastBlock = 64;

Bytef* AsBytef(std::string& bytes) {
  return reinterpret_cast<Bytef*>(bytes.data());
}

absl::Status ZlibError(int result) {
  if (result == Z_OK) return absl::OkStatus();
  if (result == Z_MEM_ERROR) return ResourceExhausted("out of memory for zlib");
  return DataLoss("the compressed stream is ",
                  result == Z_BUF_ERROR ? "cut short" : "damaged");
}

}  // namespace

// Starting in the middle needs the bits that are left of a byte, and the bytes
// that later ones may repeat. An access point has both.
class ByteStream::Inflater {
 public:
  explicit Inflater(bool is_gzip)
      : is_gzip_(is_gzip), status_(ZlibError(inflateInit2(&z_, Wrapped()))) {}
  ~Inflater() { inflateEnd(&z_); }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;

  absl::Status StartAt(const pb::RecordIndex::AccessPoint& point,
                       const DataFile& file) {
    TROUPE_RETURN_IF_ERROR(status_);
    if (point.bits() < 0 || point.bits() > 7 || point.stored_offset() < 1)
      return InvalidArgument("an access point is malformed");
    TROUPE_RETURN_IF_ERROR(ZlibError(inflateReset2(&z_, -MAX_WBITS)));
    is_raw_ = true;
    char shared = 0;
    TROUPE_RETURN_IF_ERROR(file.Read(point.stored_offset() - 1, {&shared, 1}));
    TROUPE_RETURN_IF_ERROR(ZlibError(
        inflatePrime(&z_, point.bits(),
                     static_cast<uint8_t>(shared) >> (8 - point.bits()))));
    std::string window(kZlibWindowBytes, '\0');
    uLongf size = window.size();
    TROUPE_RETURN_IF_ERROR(ZlibError(
        uncompress(AsBytef(window), &size,
                   reinterpret_cast<const Bytef*>(point.window().data()),
                   point.window().size())));
    return ZlibError(inflateSetDictionary(&z_, AsBytef(window), size));
  }

  // An error that follows some bytes is kept for the next call, so that it is
  // laid to the record that it spoils.
  absl::StatusOr<size_t> Fill(ByteStream& stream, absl::Span<char> to) {
    z_.next_out = reinterpret_cast<Bytef*>(to.data());
    z_.avail_out = to.size();
    const int64_t end = stream.offset() + std::ssize(stream.buffered()) +
                        static_cast<int64_t>(to.size());
    while (status_.ok() && z_.avail_out > 0 && !has_ended_)
      status_ = Advance(stream, end);
    const size_t filled = to.size() - z_.avail_out;
    if (filled == 0 && !status_.ok()) return status_;
    return filled;
  }

  // Gives how many bytes were read and not used.
  int64_t DropInput() {
    std::string().swap(input_);
    return std::exchange(z_.avail_in, 0);
  }

 private:
  int Wrapped() const { return is_gzip_ ? MAX_WBITS + 16 : MAX_WBITS; }

  // `end` is the offset at which the output is full.
  absl::Status Advance(ByteStream& stream, int64_t end) {
    if (z_.avail_in == 0) {
      input_.resize(kReadBytes);
      TROUPE_ASSIGN_OR_RETURN(z_.avail_in,
                              stream.ReadStored(absl::MakeSpan(input_)));
      z_.next_in = AsBytef(input_);
    }
    if (is_between_members_) return StartMember();
    const int result =
        inflate(&z_, stream.surveyed_ != nullptr ? Z_BLOCK : Z_NO_FLUSH);
    if (result == Z_STREAM_END) {
      is_between_members_ = true;
      if (std::exchange(is_raw_, false)) trailer_left_ = is_gzip_ ? 8 : 4;
      return absl::OkStatus();
    }
    TROUPE_RETURN_IF_ERROR(ZlibError(result));
    if (stream.surveyed_ == nullptr ||
        (z_.data_type & (kAtBlockEnd | kInLastBlock)) != kAtBlockEnd)
      return absl::OkStatus();
    const int64_t stored = stream.stored_offset_ - z_.avail_in;
    if (stored - last_point_ < stream.spacing_) return absl::OkStatus();
    last_point_ = stored;
    return Describe(end - z_.avail_out, *stream.surveyed_->add_point());
  }

  // Streams that follow each other make one file, and zeros may pad it.
  absl::Status StartMember() {
    has_ended_ = z_.avail_in == 0;
    for (; z_.avail_in > 0; ++z_.next_in, --z_.avail_in) {
      if (trailer_left_ > 0) {
        --trailer_left_;
      } else if (*z_.next_in != 0) {
        is_between_members_ = false;
        return ZlibError(inflateReset2(&z_, Wrapped()));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Describe(int64_t offset, pb::RecordIndex::AccessPoint& point) {
    point.set_offset(offset);
    point.set_stored_offset(last_point_);
    point.set_bits(z_.data_type & 7);
    std::string window(kZlibWindowBytes, '\0');
    uInt size = 0;
    TROUPE_RETURN_IF_ERROR(
        ZlibError(inflateGetDictionary(&z_, AsBytef(window), &size)));
    uLongf packed_size = compressBound(size);
    std::string packed(packed_size, '\0');
    TROUPE_RETURN_IF_ERROR(ZlibError(compress2(
        AsBytef(packed), &packed_size, AsBytef(window), size, Z_BEST_SPEED)));
    point.set_window(packed.data(), packed_size);
    return absl::OkStatus();
  }

  const bool is_gzip_;
  z_stream z_{};
  absl::Status status_;
  std::string input_;
  bool is_raw_ = false;  // Then zlib leaves the member's trailer unread.
  bool is_between_members_ = false;
  bool has_ended_ = false;
  int trailer_left_ = 0;
  int64_t last_point_ = 0;
};

ByteStream::ByteStream(const DataFile& file, pb::RecordIndex::Packing packing)
    : file_(&file),
      inflater_(
          packing == pb::RecordIndex::PLAIN
              ? nullptr
              : std::make_unique<Inflater>(packing == pb::RecordIndex::GZIP)) {}

ByteStream::~ByteStream() = default;

void ByteStream::Survey(pb::RecordIndex& index, int64_t spacing) {
  surveyed_ = &index;
  spacing_ = spacing;
}

absl::Status ByteStream::Seek(const pb::RecordIndex& index, int64_t offset) {
  if (inflater_ == nullptr) {
    stored_offset_ = offset_ = std::clamp<int64_t>(offset, 0, file_->bytes());
    return absl::OkStatus();
  }
  const auto after = std::partition_point(
      index.point().begin(), index.point().end(),
      [&](const auto& point) { return point.offset() <= offset; });
  if (after != index.point().begin()) {
    const pb::RecordIndex::AccessPoint& point = *std::prev(after);
    TROUPE_RETURN_IF_ERROR(inflater_->StartAt(point, *file_));
    offset_ = std::max<int64_t>(point.offset(), 0);
    stored_offset_ = point.stored_offset();
  }
  return Skip(std::max(offset, offset_) - offset_);
}

absl::StatusOr<size_t> ByteStream::ReadStored(absl::Span<char> to) {
  to = to.subspan(0, std::max<int64_t>(file_->bytes() - stored_offset_, 0));
  TROUPE_RETURN_IF_ERROR(file_->Read(stored_offset_, to));
  stored_offset_ += std::ssize(to);
  if (surveyed_ != nullptr) checksum_.Add({to.data(), to.size()});
  return to.size();
}

absl::StatusOr<size_t> ByteStream::Unpack(absl::Span<char> to) {
  return inflater_ != nullptr ? inflater_->Fill(*this, to) : ReadStored(to);
}

absl::StatusOr<bool> ByteStream::Grow() {
  const size_t kept = end_ - begin_;
  std::memmove(buffer_.data(), buffer_.data() + begin_, kept);
  begin_ = 0;
  end_ = kept;
  const size_t more = std::clamp(
      kept, surveyed_ != nullptr ? kSurveyBytes : kReadBytes, kMostReadBytes);
  if (buffer_.size() < kept + more) buffer_.resize(kept + more);
  TROUPE_ASSIGN_OR_RETURN(const size_t filled,
                          Unpack({buffer_.data() + kept, more}));
  end_ += filled;
  return filled > 0;
}

absl::StatusOr<bool> ByteStream::GrowTo(size_t count) {
  while (end_ - begin_ < count) {
    TROUPE_ASSIGN_OR_RETURN(const bool has_grown, Grow());
    if (!has_grown) return false;
  }
  return true;
}

absl::Status ByteStream::Skip(int64_t count) {
  while (count > 0) {
    TROUPE_ASSIGN_OR_RETURN(const bool has_more, GrowTo(1));
    if (!has_more) break;
    const int64_t taken = std::min(count, std::ssize(buffered()));
    Consume(taken);
    count -= taken;
  }
  return absl::OkStatus();
}

void ByteStream::Pause() {
  if (inflater_ == nullptr) {
    stored_offset_ = offset_;
    begin_ = end_;
  } else {
    stored_offset_ -= inflater_->DropInput();
  }
  std::string(buffered()).swap(buffer_);
  begin_ = 0;
  end_ = buffer_.size();
  file_ = nullptr;
}

}  // namespace troupe
