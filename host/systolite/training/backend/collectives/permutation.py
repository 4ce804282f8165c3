"""The code of a ``ppermute``, in rounds of as many words as the vector memory has room for."""

from systolite.compiler.blocks import split
from systolite.training.kernels import CORE_NUMBER, Counter, Index

from .rounds import Rounds

PERMUTE_FLAG = 7


class Permutation(Rounds):
    def emit(self) -> None:
        code, route, landing = self.code, Counter(), self.start + self.room
        code.reserve(route)
        with code.scope():
            own, chosen = code.load(CORE_NUMBER), code.emit("mov", code.scalar(), b=0)
            mine = code.scalar()
            for source, target in enumerate(self.kernel.destinations):
                code.emit(
                    "and", mine, code.emit("eq", mine, own, source), self.pod.route(source, target)
                )
                code.emit("or", chosen, chosen, mine)
            code.store(route, chosen)
        for words in split(range(self.kernel.size), self.room):
            self.prefetch(words, self.start)
            self.barrier()
            self.fetch(words, self.start)
            self.transfers.send(
                Index((), self.start), Index((), landing, ((route, 1),)), len(words), PERMUTE_FLAG
            )
            code.wait(PERMUTE_FLAG, 1)
            self.put(words, landing)
            self.transfers.settle()
