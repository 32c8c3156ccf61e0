#pragma once

#include <functional>

#include "data/hints.h"
#include "data/picture.h"
#include "io/array.h"

namespace flashcaps::data {

// One signal, of any length.
struct Recording {
  int64_t length;
  int64_t rate;                                                  // Values a second; 0 if nothing says.
  std::function<at::Tensor(int64_t first, int64_t count)> read;  // -> float [count,channels]
};

// Some images, numbered from 0, that can be read in any order and on any thread.
struct ImageSource {
  int64_t count = 0;
  std::optional<io::Path> folder;  // Where their names start, if they are files.
  // One bad file among many can be left out. A bad row casts doubt on its whole array.
  bool may_skip = false;
  std::function<std::string(int64_t)> name;
  // Changes whenever what `read` gives may have.
  std::function<uint64_t(int64_t)> stamp;
  std::function<io::Image(int64_t, int64_t wanted_side)> read;
  std::optional<io::Array> array;               // [count,height,width,channels], if the images are one.
  std::function<io::Path(int64_t)> file;        // Null unless each image is a file.
  std::function<Recording(int64_t)> recording;  // Null unless they may be signals; see signals.h.
  bool holds_windows = false;

  // Throws an Error that names the image.
  Picture picture(int64_t index, const Geometry& geometry) const;
};

// Image files, WAV files, or .npy files of one image or signal each. Their names are relative to `root`.
ImageSource file_source(const io::Path& root, std::vector<std::string> names, const ReadOptions& options);

// `images` is [count,height,width,channels], and lies in `file`, if in any. Image 3 is called "name[3]".
ImageSource array_source(const io::Array& images, const io::Path& file, const std::string& name);

// values [1,length,channels]. NaN at its end only fills a shorter signal out.
Recording recording_in(const io::Array& values);

// One image [height,width,channels].
io::Image image_of(const io::Array& pixels);

}  // namespace flashcaps::data
