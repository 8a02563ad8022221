// A few MPI calls. It declares what it needs of Open MPI, so that no headers need be installed.
extern char ompi_mpi_comm_world[], ompi_mpi_int[], ompi_mpi_op_sum[];
int MPI_Init(int*, char***), MPI_Finalize(void), MPI_Comm_rank(void*, int*);
int MPI_Allreduce(const void*, void*, int, void*, void*, void*);
int MPI_Isend(const void*, int, void*, int, int, void*, void**);
int MPI_Irecv(void*, int, void*, int, int, void*, void**);
int MPI_Waitall(int, void**, void*);

int main(int argc, char** argv) {
    int rank, received;
    void* requests[2];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(ompi_mpi_comm_world, &rank);
    for (int round = 0; round < 3; ++round) {
        MPI_Allreduce(&rank, &received, 1, ompi_mpi_int, ompi_mpi_op_sum, ompi_mpi_comm_world);
        MPI_Isend(&rank, 1, ompi_mpi_int, 1 - rank, 7, ompi_mpi_comm_world, &requests[0]);
        MPI_Irecv(&received, 1, ompi_mpi_int, 1 - rank, 7, ompi_mpi_comm_world, &requests[1]);
        MPI_Waitall(2, requests, 0);
    }
    return MPI_Finalize();
}
