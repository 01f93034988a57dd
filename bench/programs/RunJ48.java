// Usage: java -cp weka.jar RunJ48.java DIRECTORY WARM_UP_ROWS OPTIONS...
// __init__.py describes the files.

import java.io.BufferedOutputStream;
import java.io.DataOutputStream;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import weka.classifiers.trees.J48;
import weka.classifiers.trees.j48.C45Split;
import weka.classifiers.trees.j48.ClassifierSplitModel;
import weka.classifiers.trees.j48.ClassifierTree;
import weka.core.Attribute;
import weka.core.FastVector;
import weka.core.Instance;
import weka.core.Instances;
import weka.core.Utils;

public class RunJ48 {
    public static void main(String[] arguments) throws Exception {
        Path directory = Path.of(arguments[0]);
        String[] tokens = Files.readString(directory.resolve("shape")).split(" ");
        int[] shape = Arrays.stream(tokens).mapToInt(Integer::parseInt).toArray();
        Instances rows = read(directory.resolve("table"), Arrays.copyOfRange(shape, 1, shape.length));
        Instances training = new Instances(rows, 0, shape[0]);
        new J48().buildClassifier(new Instances(rows, 0, Integer.parseInt(arguments[1])));

        for (int run = 0; run < arguments.length - 2; run++) {
            J48 model = new J48();
            model.setOptions(Utils.splitOptions(arguments[2 + run]));
            long start = System.nanoTime();
            model.buildClassifier(training);
            double[] seconds = {(System.nanoTime() - start) / 1e9};

            List<double[]> predictions = new ArrayList<>(), nodes = new ArrayList<>();
            for (int row = 0; row < rows.numInstances(); row++) {
                predictions.add(model.distributionForInstance(rows.instance(row)));
            }
            collectNodes(getField(J48.class, "m_root", model), -1, nodes);
            write(directory.resolve("seconds" + run), List.of(seconds));
            write(directory.resolve("predictions" + run), predictions);
            write(directory.resolve("nodes" + run), nodes);
        }
    }

    static Instances read(Path path, int[] categoryCounts) throws Exception {
        FastVector attributes = new FastVector();
        for (int count : categoryCounts) {
            FastVector categories = new FastVector();
            for (int category = 0; category < count; category++) {
                categories.addElement("category" + category);
            }
            String name = "column" + attributes.size();
            attributes.addElement(count == 0 ? new Attribute(name) : new Attribute(name, categories));
        }
        Instances rows = new Instances("table", attributes, 0);
        rows.setClassIndex(categoryCounts.length - 1);
        DoubleBuffer cells =
            ByteBuffer.wrap(Files.readAllBytes(path)).order(ByteOrder.LITTLE_ENDIAN).asDoubleBuffer();
        while (cells.hasRemaining()) {
            double[] values = new double[categoryCounts.length];
            cells.get(values);
            rows.add(new Instance(1, values));
        }
        return rows;
    }

    static void collectNodes(ClassifierTree tree, int parent, List<double[]> nodes) throws Exception {
        ClassifierSplitModel split = getField(ClassifierTree.class, "m_localModel", tree);
        boolean isLeaf = getField(ClassifierTree.class, "m_isLeaf", tree);
        double[] node = new double[3 + split.distribution().numClasses()];
        node[0] = parent;
        node[1] = isLeaf ? -1 : ((C45Split) split).attIndex();
        node[2] = isLeaf ? Double.NaN : RunJ48.<Double>getField(C45Split.class, "m_splitPoint", split);
        for (int label = 3; label < node.length; label++) {
            node[label] = split.distribution().perClass(label - 3);
        }
        int nodeId = nodes.size();
        nodes.add(node);
        if (!isLeaf) {
            ClassifierTree[] children = getField(ClassifierTree.class, "m_sons", tree);
            for (ClassifierTree child : children) {
                collectNodes(child, nodeId, nodes);
            }
        }
    }

    // Weka 3.6 shows a tree only as text, with rounded numbers.
    @SuppressWarnings("unchecked")
    static <T> T getField(Class<?> declaringClass, String name, Object object) throws Exception {
        Field field = declaringClass.getDeclaredField(name);
        field.setAccessible(true);
        return (T) field.get(object);
    }

    static void write(Path path, List<double[]> table) throws Exception {
        try (var out = new DataOutputStream(new BufferedOutputStream(Files.newOutputStream(path)))) {
            out.writeDouble(table.get(0).length);
            for (double[] row : table) {
                for (double cell : row) {
                    out.writeDouble(cell);
                }
            }
        }
    }
}
