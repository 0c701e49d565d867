#include "runtime/data/archive.h"

#define ZLIB_CONST
#include <zip.h>
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "runtime/core/status.h"
#include "runtime/device/machine.h"
#include "runtime/io/output_file.h"

namespace troupe {
namespace {

constexpr uint64_t kMaxDeflateRatio = 1032;
constexpr size_t kMaxZlibChunk = 1 << 30;    // It counts in 32 bits.
constexpr int64_t kPackedBytes = 256 << 10;  // Read at a time.
constexpr absl::string_view kZipEnd = "PK\5\6";
constexpr size_t kZipEndBytes = 22;

absl::Status CheckFitsInMemory(uint64_t bytes) {
  if (std::cmp_less_equal(bytes, AvailableMemory())) return absl::OkStatus();
  return ResourceExhausted(
      "it unpacks to more than this process's memory; use a plain .npy file, "
      "which may be of any size");
}

// Fills as much of `target` as it can, and returns the whole unpacked size, or
// with `stop_when_full` at most the target's.
absl::StatusOr<int64_t> Inflate(const FileRange& file, Tensor& target,
                                bool stop_when_full = false) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK)
    return ResourceExhausted("out of memory for gzip");
  const absl::Cleanup end_stream = [&stream] { inflateEnd(&stream); };
  std::vector<Bytef> overflow(1 << 16);
  FileWindow window(file);
  int64_t used = 0;
  int64_t total = 0;
  while (true) {
    const bool has_room = total < target.size();
    if (!has_room && stop_when_full) return total;
    const size_t room =
        has_room ? std::min<size_t>(target.size() - total, kMaxZlibChunk)
                 : overflow.size();
    TROUPE_ASSIGN_OR_RETURN(
        const absl::string_view offered,
        window.At(used, kPackedBytes - used % kPackedBytes));
    stream.next_in = reinterpret_cast<const Bytef*>(offered.data());
    stream.avail_in = offered.size();
    stream.next_out = has_room ? target.data<Bytef>() + total : overflow.data();
    stream.avail_out = room;
    const int result = inflate(&stream, Z_NO_FLUSH);
    used += std::ssize(offered) - stream.avail_in;
    total += static_cast<int64_t>(room - stream.avail_out);
    TROUPE_RETURN_IF_ERROR(CheckFitsInMemory(total));
    if (result == Z_STREAM_END) {
      TROUPE_ASSIGN_OR_RETURN(const absl::string_view next, window.At(used, 4));
      if (!IsGzip(next)) return total;
      inflateReset(&stream);  // Streams that follow each other make one file.
    } else if (result == Z_MEM_ERROR) {
      return ResourceExhausted("out of memory for gzip");
    } else if (result != Z_OK) {
      return DataLoss("the gzip stream is ",
                      result == Z_BUF_ERROR ? "cut short" : "damaged");
    }
  }
}

absl::Status DamagedZip(const char* reason) {
  return DataLoss("the zip archive is damaged: ", reason);
}

absl::Status ReadError(zip_error_t* error) {
  switch (zip_error_code_zip(error)) {
    case ZIP_ER_MEMORY:
      return ResourceExhausted("out of memory for the zip archive");
    case ZIP_ER_COMPNOTSUPP:
    case ZIP_ER_ENCRNOTSUPP:
    case ZIP_ER_NOPASSWD:
      return Unimplemented(
          "cannot unpack the zip archive: ", zip_error_strerror(error),
          "; save the arrays with np.savez");
    default:
      return DamagedZip(zip_error_strerror(error));
  }
}

// A source's answer to ZIP_SOURCE_STAT.
zip_int64_t GiveSize(int64_t size, void* data) {
  auto* facts = static_cast<zip_stat_t*>(data);
  zip_stat_init(facts);
  facts->size = size;
  facts->valid = ZIP_STAT_SIZE;
  return sizeof(zip_stat_t);
}

// Where libzip reads an archive from.
struct ZipSource {
  static zip_int64_t Serve(void* self, void* data, zip_uint64_t length,
                           zip_source_cmd_t command) {
    ZipSource& source = *static_cast<ZipSource*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        return GiveSize(source.file.size(), data);
      case ZIP_SOURCE_READ:
        return source.Read(static_cast<char*>(data), length);
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t position = zip_source_seek_compute_offset(
            source.position, source.file.size(), data, length, &source.error);
        if (position >= 0) source.position = position;
        return position < 0 ? -1 : 0;
      }
      case ZIP_SOURCE_TELL:
        return source.position;
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&source.error, data, length);
      default:
        return 0;
    }
  }

  zip_int64_t Read(char* target, size_t length) {
    length = std::min<size_t>(length, file.size() - position);
    status.Update(file.ReadInto(position, {target, length}));
    if (!status.ok()) {
      zip_error_set(&error, ZIP_ER_READ, 0);
      return -1;
    }
    position += static_cast<int64_t>(length);
    return static_cast<zip_int64_t>(length);
  }

  FileRange file;
  int64_t position = 0;
  absl::Status status;
  zip_error_t error = {};
};

// What `use` makes of the archive. A read that fails outweighs libzip's word.
template <typename T>
absl::StatusOr<T> WithZip(const FileRange& file,
                          absl::FunctionRef<absl::StatusOr<T>(zip_t*)> use) {
  ZipSource from = {file};
  zip_error_t error;
  zip_error_init(&error);
  const absl::Cleanup free_error = [&error] { zip_error_fini(&error); };
  zip_source_t* source =
      zip_source_function_create(&ZipSource::Serve, &from, &error);
  zip_t* zip = source != nullptr
                   ? zip_open_from_source(source, ZIP_RDONLY, &error)
                   : nullptr;
  absl::StatusOr<T> result = zip != nullptr ? use(zip) : ReadError(&error);
  if (zip != nullptr) {
    zip_discard(zip);
  } else {
    zip_source_free(source);
  }
  TROUPE_RETURN_IF_ERROR(from.status);
  return result;
}

// Where libzip reads a member from, once.
struct MemberSource {
  static zip_int64_t Serve(void* self, void* data, zip_uint64_t length,
                           zip_source_cmd_t command) {
    MemberSource& source = *static_cast<MemberSource*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_STAT:
        return GiveSize(source.member->size, data);
      case ZIP_SOURCE_READ:
        return source.Read(static_cast<char*>(data), length);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&source.error, data, length);
      default:
        return 0;
    }
  }

  zip_int64_t Read(char* target, size_t length) {
    while (piece.ok() && used == piece->size() && given < member->size) {
      piece = member->next();
      used = 0;
    }
    if (!piece.ok()) {
      zip_error_set(&error, ZIP_ER_READ, 0);
      return -1;
    }
    const size_t count = piece->copy(target, length, used);
    used += count;
    given += static_cast<int64_t>(count);
    return static_cast<zip_int64_t>(count);
  }

  const StreamedZipMember* member = nullptr;
  absl::StatusOr<std::string> piece = "";
  size_t used = 0;  // Of the piece.
  int64_t given = 0;
  zip_error_t error = {};
};

bool AddMember(zip_t* zip, MemberSource& from) {
  // The first day that the format has, as NumPy also writes.
  constexpr zip_uint16_t kNewYear1980 = 1 << 5 | 1;
  zip_source_t* source = zip_source_function(zip, &MemberSource::Serve, &from);
  if (source == nullptr) return false;
  const zip_int64_t index =
      zip_file_add(zip, from.member->name.c_str(), source, ZIP_FL_ENC_GUESS);
  if (index < 0) zip_source_free(source);
  return index >= 0 &&
         zip_set_file_compression(zip, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(zip, index, 0, kNewYear1980, 0) == 0;
}

// Where libzip puts a new archive, in place of a file that it would open itself
// and never sync.
struct ZipSink {
  static zip_int64_t Serve(void* self, void* data, zip_uint64_t length,
                           zip_source_cmd_t command) {
    ZipSink& sink = *static_cast<ZipSink*>(self);
    OutputFile& file = sink.file;
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:  // Of the archive that was there, so of no bytes.
        return GiveSize(0, data);
      case ZIP_SOURCE_WRITE:
        file.Append({static_cast<const char*>(data), length});
        sink.size = std::max(sink.size, file.position());
        if (file.status().ok()) return static_cast<zip_int64_t>(length);
        zip_error_set(&sink.error, ZIP_ER_WRITE, 0);
        return -1;
      case ZIP_SOURCE_SEEK_WRITE: {
        const zip_int64_t position = zip_source_seek_compute_offset(
            file.position(), sink.size, data, length, &sink.error);
        if (position < 0) return -1;
        file.Seek(position);
        return 0;
      }
      case ZIP_SOURCE_TELL_WRITE:
        return file.position();
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&sink.error, data, length);
      default:  // There is nothing to read, and the caller commits the file.
        return 0;
    }
  }

  OutputFile file;
  int64_t size = 0;
  zip_error_t error = {};
};

// An error is libzip's word, and the sink's file may know the cause.
absl::Status FillZip(std::vector<MemberSource>& members, ZipSink& sink) {
  zip_source_t* source =
      zip_source_function_create(&ZipSink::Serve, &sink, &sink.error);
  zip_t* zip = source == nullptr
                   ? nullptr
                   : zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE,
                                          &sink.error);
  if (zip == nullptr) {
    zip_source_free(source);
    return ResourceExhausted("out of memory for the zip archive");
  }
  const auto add = [zip](MemberSource& member) {
    return AddMember(zip, member);
  };
  if (std::ranges::all_of(members, add) && zip_close(zip) == 0)
    return absl::OkStatus();
  const std::unique_ptr<zip_t, decltype(&zip_discard)> unfinished(zip,
                                                                  zip_discard);
  return InvalidArgument(zip_strerror(zip));
}

}  // namespace

bool IsGzip(absl::string_view file) {
  return absl::StartsWith(file, "\x1f\x8b");
}

bool IsZip(absl::string_view file) {
  return absl::StartsWith(file, "PK\3\4") || absl::StartsWith(file, kZipEnd);
}

absl::StatusOr<Tensor> Gunzip(const FileRange& file) {
  // The last four bytes give the size of a single stream under 4 GiB. For any
  // other, the first round measures it.
  uint32_t stated = 0;
  TROUPE_ASSIGN_OR_RETURN(const std::string end,
                          file.Part(file.size() - 4, file.size()).Text());
  end.copy(reinterpret_cast<char*>(&stated), sizeof(stated));
  int64_t size = stated <= file.size() * kMaxDeflateRatio ? stated : 0;
  while (true) {
    TROUPE_ASSIGN_OR_RETURN(Tensor bytes,
                            Tensor::Allocate(DType::kUint8, {size}));
    TROUPE_ASSIGN_OR_RETURN(size, Inflate(file, bytes));
    if (size <= bytes.size()) return bytes.Rows(0, size);
  }
}

absl::StatusOr<Tensor> GunzipStart(const FileRange& file, int64_t bytes) {
  bytes = std::min<uint64_t>(bytes, file.size() * kMaxDeflateRatio);
  TROUPE_RETURN_IF_ERROR(CheckFitsInMemory(bytes));
  TROUPE_ASSIGN_OR_RETURN(Tensor start,
                          Tensor::Allocate(DType::kUint8, {bytes}));
  TROUPE_ASSIGN_OR_RETURN(bytes, Inflate(file, start, /*stop_when_full=*/true));
  return start.Rows(0, bytes);
}

absl::StatusOr<Tensor> UnzipStart(const FileRange& file,
                                  const std::string& member, int64_t bytes) {
  return WithZip<Tensor>(file, [&](zip_t* zip) -> absl::StatusOr<Tensor> {
    TROUPE_ASSIGN_OR_RETURN(Tensor start,
                            Tensor::Allocate(DType::kUint8, {bytes}));
    zip_file_t* stream = zip_fopen(zip, member.c_str(), 0);
    if (stream == nullptr) return ReadError(zip_get_error(zip));
    bytes = zip_fread(stream, start.raw(), bytes);
    zip_fclose(stream);
    if (bytes < 0) return DamagedZip("a member cannot be unpacked");
    return start.Rows(0, bytes);
  });
}

absl::StatusOr<std::vector<std::string>> ListZip(const FileRange& file) {
  return WithZip<std::vector<std::string>>(
      file, [&](zip_t* zip) -> absl::StatusOr<std::vector<std::string>> {
        std::vector<std::string> names;
        for (zip_int64_t i = 0; i < zip_get_num_entries(zip, 0); ++i) {
          const char* name = zip_get_name(zip, i, 0);
          if (name == nullptr) return ReadError(zip_get_error(zip));
          names.emplace_back(name);
        }
        return names;
      });
}

absl::StatusOr<Tensor> Unzip(const FileRange& file, const std::string& member) {
  return WithZip<Tensor>(file, [&](zip_t* zip) -> absl::StatusOr<Tensor> {
    zip_stat_t facts;
    if (zip_stat(zip, member.c_str(), 0, &facts) != 0)
      return ReadError(zip_get_error(zip));
    if (facts.size > file.size() * kMaxDeflateRatio)
      return DamagedZip("a member has an impossible size");
    TROUPE_RETURN_IF_ERROR(CheckFitsInMemory(facts.size));
    const auto size = static_cast<int64_t>(facts.size);
    TROUPE_ASSIGN_OR_RETURN(Tensor bytes,
                            Tensor::Allocate(DType::kUint8, {size}));
    zip_file_t* stream = zip_fopen_index(zip, facts.index, 0);
    if (stream == nullptr) return ReadError(zip_get_error(zip));
    const absl::Cleanup close_stream = [stream] { zip_fclose(stream); };
    int64_t total = 0;
    while (total < size) {
      const int64_t count =
          zip_fread(stream, bytes.raw() + total,
                    std::min<size_t>(size - total, kMaxZlibChunk));
      if (count <= 0) break;
      total += count;
    }
    // Only a read past the end makes libzip compare the checksum.
    char extra = 0;
    if (total != size || zip_fread(stream, &extra, 1) != 0)
      return DamagedZip("a member does not match its size or checksum");
    return bytes;
  });
}

absl::Status WriteZip(const std::string& path,
                      const std::vector<ZipMember>& members,
                      const FileSystem& disk) {
  constexpr size_t kPieceBytes = 1 << 16;
  std::vector<StreamedZipMember> streams;
  for (const auto& [name, pieces] : members) {
    int64_t size = 0;
    for (const absl::string_view piece : pieces) size += std::ssize(piece);
    const auto next = [left = pieces, index = 0]() mutable {
      while (left[index].empty()) ++index;
      const absl::string_view piece = left[index].substr(0, kPieceBytes);
      left[index].remove_prefix(piece.size());
      return std::string(piece);
    };
    streams.push_back({name, size, next});
  }
  return WriteStreamedZip(path, streams, disk);
}

absl::Status WriteStreamedZip(const std::string& path,
                              const std::vector<StreamedZipMember>& members,
                              const FileSystem& disk) {
  // libzip writes nothing for an archive without members.
  if (members.empty())
    return WriteFile(
        path, {kZipEnd, std::string(kZipEndBytes - kZipEnd.size(), '\0')},
        disk);
  ZipSink sink = {OutputFile(path, disk)};
  std::vector<MemberSource> sources;
  sources.reserve(members.size());
  for (const StreamedZipMember& member : members) sources.push_back({&member});
  const absl::Status filled = FillZip(sources, sink);
  for (const MemberSource& source : sources)
    TROUPE_RETURN_IF_ERROR(source.piece.status());
  TROUPE_RETURN_IF_ERROR(sink.file.status());
  TROUPE_RETURN_IF_ERROR(Annotate(filled, "cannot write " + path));
  return sink.file.Commit();
}

}  // namespace troupe
