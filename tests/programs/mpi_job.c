// Three ranks make each kind of MPI call. With an argument, rank 1 never joins the last.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char** argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double mine[6] = {1, 1, 1, 1, 1, 1}, all[18];
    MPI_Allreduce(MPI_IN_PLACE, mine, 6, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    int numbers[5] = {rank};
    MPI_Bcast(numbers, 5, MPI_INT, 1, MPI_COMM_WORLD);
    if (rank == 0) MPI_Send(mine, 2, MPI_DOUBLE, 2, 0, MPI_COMM_WORLD);
    if (rank == 2) MPI_Recv(all, 2, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    MPI_Comm ends;
    MPI_Comm_split(MPI_COMM_WORLD, rank == 1 ? MPI_UNDEFINED : 0, rank, &ends);
    if (rank != 1) {
        MPI_Request request;
        if (rank == 2) usleep(200000);
        MPI_Iallreduce(mine, all, 3, MPI_DOUBLE, MPI_SUM, ends, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (argc > 1 && rank == 1) {
        usleep(1000000);
        _exit(5);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("%g %d %g\n", mine[0], numbers[0], all[0]);
    return MPI_Finalize();
}
