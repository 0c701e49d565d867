// The functions behind ArrowModule, which describes them. Within this folder,
// errors are exceptions, as in Parquet's own library.
#ifndef TROUPE_RUNTIME_DATA_PARQUET_ARROW_CODEC_H_
#define TROUPE_RUNTIME_DATA_PARQUET_ARROW_CODEC_H_

#include <exception>
#include <memory>
#include <vector>

#include "runtime/data/parquet/arrow_module.h"

namespace troupe::arrow_codec {

// Every call that comes from outside the module goes through this.
template <typename Work>
ArrowFailure Caught(const Work& work) noexcept {
  try {
    work();
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an unknown error in Arrow";
  }
}

ParquetFooter ReadFooter(const ByteReader& file, int64_t size);

std::vector<StoredPage> ListPages(const ByteReader& file,
                                  const StoredColumn& column,
                                  const StoredChunk& chunk);

std::unique_ptr<ChunkDecoder> OpenChunk(const ByteReader& file,
                                        const StoredColumn& column,
                                        const StoredChunk& chunk,
                                        const StoredPage& start);

std::unique_ptr<FileEncoder> CreateFile(
    const std::vector<EncodedColumn>& columns, ByteWriter file);

}  // namespace troupe::arrow_codec

#endif  // TROUPE_RUNTIME_DATA_PARQUET_ARROW_CODEC_H_
