#include "frontend/collectives.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "frontend/random.h"
#include "frontend/reducers.h"

void bind_collectives(nanobind::module_& module) {
  namespace frontend = tw::frontend;
  nanobind::borrow<nanobind::class_<frontend::Builder>>(module.attr("Builder"))
      .def("all_reduce", &frontend::all_reduce)
      .def("warp_shuffle", &frontend::warp_shuffle)
      .def("allocate_reducer",
           [](frontend::Builder& self, const std::string& name, tw::DType dtype, const frontend::Sizes& shape,
              tw::Op op) { return frontend::select_whole(allocate_reducer(self, name, dtype, shape, op)); })
      .def("finalize_reducer", &frontend::finalize_reducer)
      .def("seed_random", &frontend::seed_random)
      .def("random_bits", &frontend::random_bits)
      .def("random_uniform", &frontend::random_uniform)
      .def("random_normal", &frontend::random_normal);
}
