// The readers of arrays, other than NumPy's own. A `name` is for messages.
#pragma once

#include "io/array.h"
#include "io/files.h"

namespace flashcaps::io {

// The format of MNIST.
Array parse_idx(const Bytes& file, const std::string& name);

// CIFAR's binary records, as "images" [count,32,32,3] and "labels" [count]. `label_bytes` is 1 for CIFAR-10 and 2 for
// CIFAR-100; the other is taken if only its records fit the file.
NamedArrays parse_cifar(const Bytes& file, const std::string& name, int64_t label_bytes);

// Whether a file starts as a pickle of protocol 2 to 5 does.
bool is_pickle(std::string_view start);

// The NumPy arrays, and the lists of numbers or strings, in a pickled dictionary. Nothing is ever called or imported:
// a pickle that names anything but the parts of a NumPy array is refused.
NamedArrays parse_pickle(const Bytes& file, const std::string& name);

// Whether a file is one of signals, and not some other that ends in .ts.
bool is_ts(std::string_view file);
// Its signals as "x" [count,channels,length], where NaN fills out the shorter ones, and any labels as "y".
NamedArrays parse_ts(const Bytes& file, const std::string& name);

// A folder in the cache with a .npy file for each data set of numbers or text in an HDF5 file. "train/x" becomes
// "train_x".
Path hdf5_as_npy_folder(const Path& path);

// A folder in the cache with a .npy file for each numeric array in a MATLAB file.
Path mat_as_npy_folder(const Path& path);

}  // namespace flashcaps::io
