#pragma once

#include <pybind11/numpy.h>

#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace rainbowx {

// A NumPy array's memory, without any conversion. `T` is const unless the array is written to,
// and std::byte stands for any numeric dtype. The caller keeps the array alive.
template <typename T>
std::span<T> span_of(const pybind11::array& array, const char* name) {
  namespace py = pybind11;
  using Item = std::remove_const_t<T>;
  const auto expect = [name](bool condition, const char* what) {
    if (!condition) throw py::value_error(std::string(name) + " must be " + what);
  };
  const py::dtype dtype = array.dtype();
  if constexpr (std::is_same_v<Item, std::byte>) {
    expect(std::string_view("biufc").find(dtype.kind()) != std::string_view::npos, "numeric");
  } else {
    const char kind = std::is_floating_point_v<Item> ? 'f' : std::is_signed_v<Item> ? 'i' : 'b';
    expect(dtype.kind() == kind && dtype.itemsize() == sizeof(Item), "of another dtype");
  }
  expect(array.flags() & py::array::c_style, "C-contiguous");
  expect(std::is_const_v<T> || array.writeable(), "writeable");
  expect(reinterpret_cast<std::uintptr_t>(array.data()) % alignof(T) == 0, "aligned");
  return {static_cast<T*>(const_cast<void*>(array.data())), array.nbytes() / sizeof(T)};
}

// For values that the core checks and then trusts: another thread could change the array
// between the two.
template <typename T>
std::vector<T> copy_of(const pybind11::array& array, const char* name) {
  const auto values = span_of<const T>(array, name);
  return {values.begin(), values.end()};
}

template <typename T>
pybind11::array_t<T> empty_like(const pybind11::array& array) {
  return pybind11::array_t<T>(std::vector(array.shape(), array.shape() + array.ndim()));
}

}  // namespace rainbowx
