#include "io/tiff.h"

#include <tiffio.h>

#include <cstdio>
#include <memory>

namespace flashcaps::io {
namespace {

// libtiff reads memory only through such callbacks.
struct MemoryFile {
  std::string_view bytes;
  toff_t position = 0;

  static MemoryFile& of(thandle_t handle) { return *static_cast<MemoryFile*>(handle); }
  static toff_t size(thandle_t handle) { return of(handle).bytes.size(); }
  static tmsize_t read(thandle_t handle, void* to, tmsize_t count) {
    MemoryFile& file = of(handle);
    const size_t copied = file.bytes.copy(static_cast<char*>(to), count, std::min(file.position, size(handle)));
    file.position += copied;
    return static_cast<tmsize_t>(copied);
  }
  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    toff_t& position = of(handle).position;
    position = offset + (origin == SEEK_CUR ? position : origin == SEEK_END ? size(handle) : 0);
    return position;
  }
  static tmsize_t write(thandle_t /*handle*/, void* /*from*/, tmsize_t /*count*/) { return -1; }
  static int close(thandle_t /*handle*/) { return 0; }
};

}  // namespace

TiffFacts read_tiff_facts(std::string_view bytes) {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  const TIFFErrorHandlerExtR stay_silent = [](TIFF*, void*, const char*, const char*, va_list) { return 1; };
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), stay_silent, nullptr);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), stay_silent, nullptr);
  MemoryFile memory{bytes};
  const std::unique_ptr<TIFF, void (*)(TIFF*)> file(
      TIFFClientOpenExt("", "rOm", &memory, MemoryFile::read, MemoryFile::write, MemoryFile::seek, MemoryFile::close,
                        MemoryFile::size, nullptr, nullptr, options.get()),
      TIFFClose);
  if (!file) return {};
  const auto page_size = [&] {
    std::pair<uint32_t, uint32_t> size;
    TIFFGetField(file.get(), TIFFTAG_IMAGELENGTH, &size.first);
    TIFFGetField(file.get(), TIFFTAG_IMAGEWIDTH, &size.second);
    return size;
  };
  uint16_t bits = 0;
  uint16_t extra_bands = 0;
  uint16_t* meanings = nullptr;
  TIFFGetField(file.get(), TIFFTAG_BITSPERSAMPLE, &bits);
  TIFFGetField(file.get(), TIFFTAG_EXTRASAMPLES, &extra_bands, &meanings);
  const bool has_opacity = extra_bands == 1 && meanings[0] != EXTRASAMPLE_UNSPECIFIED;
  const auto first_size = page_size();
  return {bits, has_opacity, TIFFReadDirectory(file.get()) != 0 && page_size() == first_size};
}

}  // namespace flashcaps::io
